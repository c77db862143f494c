# shellcheck shell=bash
# Completion for yolofs, yoloctl and yolo-bench. Commands, options and the kinds of arguments come
# from each program's --help, so there is no list to keep in step.

# Adds those of the lines on stdin that begin with $1.
_yolo_offer() {
    local line
    while IFS= read -r line; do
        [[ $line == "$1"* ]] && COMPREPLY+=("$line")
    done
    return 0
}

# The same for paths and names, which the shell has to quote.
_yolo_offer_quoted() {
    compopt -o filenames 2>/dev/null
    _yolo_offer "$(_yolo_unquote "$1")"
}

_yolo_unquote() {
    local word=${1#[\'\"]}
    word=${word%[\'\"]}
    printf '%s' "${word//\\/}"
}

# Reading the mount table cannot hang on a dead mount.
_yolo_mountpoints() {
    local path
    findmnt --raw --noheadings --types fuse.yolofs --output TARGET |
        while IFS= read -r path; do printf '%b\n' "$path"; done
}

_yolo_image_names() {
    timeout 2 "$1" status --json "$(_yolo_unquote "$2")" 2>/dev/null |
        sed -nE 's/^ *"name" : "(.*)",?$/\1/p' | sed -E 's/\\(["\\])/\1/g'
}

# The spellings of each option in a help text, with " VALUE" after those that take one.
_yolo_options() {
    sed -nE 's/^  (-[^ ].*)/\1/p' <<<"$1" | sed -E 's/  .*//; s/=/ /g' |
        sed -E 's/^(-.), (--[^ ]+)( .*)/\1\3, \2\3/; s/, -/\n-/g'
}

# The arguments of the usage line, one to a line, without its options and brackets.
_yolo_arguments() {
    tr '\n' ' ' <<<"${1%%$'\n\n'*}" |
        sed -E "s/.*(yoloctl|yolo-bench) $2//; s/\[(-|OPTION)[^]]*\]//g" |
        sed -E 's/\{MOUNTPOINT NAME \| FILE\}/MOUNTPOINT|FILE NAME/' |
        sed -E 's/ --?[a-z-]+( [A-Z]+)?( \|)?//g; s/ \| / /g; s/[][]//g' | tr -s ' ' '\n' | grep .
}

# Completes $2 as the argument or value that a help text calls $1. With no offer, files are taken.
_yolo_complete_value() {
    case $1 in
    'MOUNTPOINT|FILE')
        _yolo_offer_quoted "$2" < <(_yolo_mountpoints)
        ((${#COMPREPLY[@]} == 0)) ||
            _yolo_offer_quoted "$2" < <(compgen -f -- "$(_yolo_unquote "$2")")
        ;;
    MOUNTPOINT*) _yolo_offer_quoted "$2" < <(_yolo_mountpoints) ;;
    NAME | NAME...) [[ -z ${3-} ]] || _yolo_offer_quoted "$2" < <(_yolo_image_names "${@:3}") ;;
    *[a-z][\|,]*) _yolo_offer "$2" < <(tr '|,{}' '\n' <<<"$1" | grep '^[a-z]') ;;
    esac
}

_yolo_complete_command() {
    local program=$1 word=$2 command=${COMP_WORDS[1]} help options kinds value='' given=() i
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _yolo_offer "$word" < <(echo --help && "$program" --help |
            sed -nE '/^Example/,$d; s/^  ([a-z]+) .*/\1/p')
        return
    fi
    help=$("$program" "$command" --help 2>/dev/null) || return 0
    options=$(_yolo_options "$help")
    mapfile -t kinds < <(_yolo_arguments "$help" "$command")

    # The shell has split --option=value and HOST:PORT into three words each.
    for ((i = 2; i < COMP_CWORD; i++)); do
        case ${COMP_WORDS[i]} in
        --) return ;;
        = | :) [[ -n $value ]] || value=REST ;;
        -*) value=$(awk -v name="${COMP_WORDS[i]}" '$1 == name { print $2 }' <<<"$options") ;;
        *)
            [[ -n $value ]] || given+=("${COMP_WORDS[i]}")
            value=''
            ;;
        esac
    done

    if [[ -n $value ]]; then
        _yolo_complete_value "$value" "$word"
    elif [[ $word == -* ]]; then
        _yolo_offer "$word" < <(cut -d' ' -f1 <<<"$options" | grep -e '^--')
    elif ((${#given[@]} < ${#kinds[@]})); then
        _yolo_complete_value "${kinds[${#given[@]}]}" "$word" "$program" "${given[0]-}"
    elif ((${#kinds[@]})) && [[ ${kinds[-1]} == *... ]]; then
        _yolo_complete_value "${kinds[-1]}" "$word" "$program" "${given[0]-}"
    fi
}

_yolo_complete_mount() {
    local program=$1 word=$2 line=${COMP_LINE:0:COMP_POINT} help
    COMPREPLY=()
    help=$("$program" --help) || return 0
    if [[ $line =~ \ -o\ +([^ ]*,)?([^ ,]*)$ ]]; then
        local typed=${BASH_REMATCH[2]}
        compopt -o nospace 2>/dev/null
        # After an equals sign, the shell replaces only what follows it.
        mapfile -t COMPREPLY < <(sed -nE 's/^  -o ([^ ,]+(, [^ ,]+)*).*/\1/p' <<<"$help" |
            sed -E 's/, /\n/g; s/=[A-Z.]+/=/; s/^([a-z]+=)(.*)\|/\1\2\n\1/' |
            awk -v typed="$typed" -v word="$word" \
                'index($0, typed) == 1 { print word substr($0, length(typed) + 1) }')
    elif [[ $word == -* ]]; then
        _yolo_offer "$word" < <(_yolo_options "$help" | cut -d' ' -f1 | sort -u)
    else
        _yolo_offer_quoted "$word" < <(compgen -d -- "$(_yolo_unquote "$word")")
    fi
}

complete -o default -F _yolo_complete_command yoloctl yolo-bench
complete -o default -F _yolo_complete_mount yolofs
