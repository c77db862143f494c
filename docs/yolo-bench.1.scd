yolo-bench(1)

# NAME

yolo-bench - run boot-time experiments, report them, and model a boot's time

# SYNOPSIS

*yolo-bench run* _EXPERIMENT_.yaml [_OPTION_...]++
*yolo-bench report* _RESULTS_... [*--where* _FACTOR_=_LEVEL_]... [*-o* _FILE_|*--plot* _FILE_]++
*yolo-bench plot* _IMAGE_ [*-o* _FILE_] [*--path* _PATH_] [*--title* _TEXT_]++
*yolo-bench fit* _RESULTS_ [*--where* _FACTOR_=_LEVEL_]... [*-o* _MODEL_] [*--plot* _FILE_]++
*yolo-bench predict* _MODEL_|*--alpha* _SECONDS_ *--beta* _SECONDS_ [*--io* _X_] [*--cpu* _Y_]++
*yolo-bench --version*

# DESCRIPTION

An experiment is a matrix of factors, such as the number of machines, their
storage and the policy that serves their reads. *run* measures each combination
several times and writes a directory of results, which the other commands read.
Only *run* needs root.

# RUN

*run* checks the experiment file, then takes the measurements with interleaved
repeats. A case that fails does not stop the others. Run it again to resume it,
or after adding levels. experiments.md in the manual describes the
file, the policies and the measures. _EXPERIMENT_ is a YAML file,
or the name of one that comes with yolofs; *--help* lists those.

*-o*, *--output* _DIRECTORY_
	Where the results go. The default is _results/NAME_.

*--repeats* _N_
	Override the file's number of repeats. Raising it adds runs to the earlier ones.

*--only* _FACTOR_=_LEVEL_,...
	Run only the cases with one of these levels. It may be repeated.

*--set* _FACTOR_=_LEVEL_,...
	Give a factor these levels in every case, in place of the file's. It may be
	repeated.

*--restart*
	Discard the runs so far instead of resuming.

*--dry-run*
	Check the file, and list its cases with every factor. This needs no root.

# RESULTS

The files are replaced whole, so they can be read while an experiment runs.

_results.json_
	Everything: *name*, *machine*, *experiment*, the *summary* of each
	combination, the *runs*, and the *failures* of cases.

_summary.csv_
	For each combination and measure: the number of runs, the median, the
	quartiles, the minimum and the maximum.

_runs.csv_, _machines.csv_
	One row for each run, and for each VM or container in a run.

_host.csv_
	The processor, memory, kernel and versions. It names no host.

_report.html_
	See *REPORT*.

Each run, even one that fails, has a directory in _runs_, which _runs.csv_ names:

_machine-N.log_, _yolofs-N.log_
	All that each machine printed on its console, and each daemon's messages.

_error.log_
	Why the run failed, with the whole output of the command that failed.

_recording-N.trace_
	The reads in each boot image, as *yoloctl trace --times* prints them. It holds
	none of the image's data. An experiment can replay a disk's with *reads*.

_timeline.csv_
	The totals of the disk's I/O, and of yolofs's hits and misses, from the start
	until the last machine was ready. The disk is sampled every 20 ms, and less
	often after four seconds. yolofs is asked every 50 ms, one daemon at a time.

_disk-reads.trace_
	The reads that reached an emulated disk, as times and ranges of the images'
	files. Under yolofs these are the misses, with the kernel's readahead, and
	without those that a hole or the page cache answered. It is not written for
	Btrfs, or for an image that is fetched from a server.

A measure's name ends in its unit: *\_seconds*, *\_bytes*, *\_per_second*, or
*\_utilisation* for a share from 0 to 1. A name without a unit is a count. In a
CSV file, text that a spreadsheet would take for a formula begins with an
apostrophe.

# REPORT

*report* writes one HTML page that needs no other file, script or network. Each
measure has a plot and a table, which give each policy's cache mode and RAM
(*memory_bytes*). The table compares a policy's median with those of *plain* and
*floor*, where they were run with the same other factors. If each policy ran in
only one cache mode, a ratio between two modes is marked as such. The page also
lists the defaults that were used.

For the median run of each case, the page draws a timeline of hits, misses and the
disk's throughput, and where the disk read the images. Under yolofs and vmtouch it
lists the largest ranges that missed. It also draws each recording, as *plot* does,
and links to the runs' files.

The page warns of runs in which other work took a tenth of the processors or more.
That is the sum of *other_cpu_utilisation*, the time of processes that the
experiment did not start, and *steal_utilisation*, the time that a hypervisor
withheld. Kernel threads, and processes outside a container that yolo-bench runs
in, are not counted.

Several _RESULTS_ make one report, which needs *--output* or *--plot*. If they
share a case, come from different hosts or give one name to different images, the
factor *results* tells them apart.

Policies are drawn as curves if a numeric factor has three levels or more, and
else as bars. Each combination of the other factors gets a panel or a group of
bars, up to 24. Times that differ thirtyfold get a logarithmic scale.

*--where* _FACTOR_=_LEVEL_[,_LEVEL_...]
	Take only the runs with one of these levels. It may be repeated.

*-o*, *--output* _FILE_
	The page to write, in place of _RESULTS_/report.html.

*--plot* _FILE_
	Write one plot and no page. The name ends in .svg, .png or .pdf.

*--measure* _NAME_, *--title* _TEXT_
	What that plot shows, by default *ready_seconds*, and its title.

# PLOT

*plot* draws a boot image's first reads as offset against time, above the amount
read so far. Several files are laid end to end, each up to its last block that
was read, and the five that were read most are named. _IMAGE_ may also be a trace
whose name ends in .trace.

Times come from *yoloctl capture* and from learning; see *yolo*(5). Reads that
have none are drawn against their order, and the plot says so.
*yoloctl trace --times* prints the same data.

*-o*, *--output* _FILE_
	A .svg, .png or .pdf file. The default is the image's name with .svg, in the
	current directory.

*--path* _PATH_
	Only this file, or those beneath this directory, relative to the source.

*--title* _TEXT_
	The title. The default is the boot image's name.

# FIT

Nguyen and Lebre ("Virtual Machine Boot Time Model", PDP 2017) model a boot's
time from the host's I/O utilisation _x_ and CPU utilisation _y_:

```
t = alpha * e^x / (1 - x) + beta / (1 - y)
```

On an idle host, a boot spends _alpha_ seconds on I/O and _beta_ on computing.
*fit* finds the two that give the least squared relative error, neither below 0.
They hold for one kind of boot, so the runs may differ only in *busy* and the
factors that end in *\_load*.

To find the error, it holds out each combination of factors in turn with all its
repeats, fits the rest, and predicts the runs that were held out. It prints the
median, mean and worst error as shares of the measured time, and the mean error
of a constant, the other runs' median. It warns if the model does no better.

The formula has no value at full utilisation, so runs at 99% or more are left
out and counted. A fit needs three combinations, with loads that differ.

*--where* _FACTOR_=_LEVEL_[,_LEVEL_...]
	As for *report*.

*--measure* _NAME_
	The time to model, by default *ready_seconds*.

*-o*, *--output* _MODEL_
	Save the model as JSON. *--json* prints the same.

*--plot* _FILE_
	Draw the measured and the predicted times against each utilisation.

# PREDICT

*predict* prints a boot's time and its two parts. It warns of a utilisation
outside the range that _MODEL_ was fitted to.

*--io* _X_, *--cpu* _Y_
	The utilisations, as 0.6 or 60%. The default is 0.

*--alpha* _SECONDS_, *--beta* _SECONDS_
	The model's two parameters, instead of a _MODEL_ file.

*--json*
	Print *seconds*, *io_seconds* and *cpu_seconds* as one object.

# ENVIRONMENT

*YOLO_BIN*
	The directory of the yolofs programs. The default is *yolo-bench*'s own.

# EXIT STATUS

0 if done, 1 if it or any case failed, 2 for wrong usage or a mistake in the experiment file.

# EXAMPLES

```
yolo-bench run sixteen-images
yolo-bench report results/sixteen-images --where policy=plain,yolofs --plot a.svg
yolo-bench plot debian.yolo
yolo-bench run model
yolo-bench fit results/model -o model.json
yolo-bench predict model.json --io 60% --cpu 25%
```

# SEE ALSO

*yolofs*(8), *yoloctl*(1), *yolo*(5)
