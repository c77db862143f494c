yolo(5)

# NAME

yolo - the format of a yolofs boot image, and the text form of its trace

# DESCRIPTION

A boot image, _NAME_.yolo, holds a trace and its data: which blocks of which
files were read, in the order of their first reads, and the bytes of those
blocks. It holds no dates, owners, modes or host names. This page specifies
version 1, which every later release reads.

A boot image is not trusted. Its checksums detect damage, not forgery: *yolofs*
serves a block only after it has compared it with the source. The exception is a
disk that is streamed, whose contents the pulled image defines: see section 7.

# CONVENTIONS

- _u32_ and _u64_ are unsigned and little-endian. Nothing is padded or aligned.
- A _string_ is any bytes but NUL, followed by one NUL. It need not be UTF-8.
- A _path_ is a string of components joined by "/". No component is empty, "."
  or "..", so a path neither begins nor ends with "/".
- A _checksum_ is a u64: XXH3-64 (xxHash 0.8, default secret, seed 0) of bytes
  as they lie in the file, that is, after compression.
- A _block_ is 4096 bytes. Block _n_ of a file begins at its byte 4096 × _n_. A
  file's last block is padded with zeros, which a reader ignores.
- A _zstd frame_ is exactly one Zstandard frame, with the magic number
  0xFD2FB528 and no dictionary.
- Records and blocks are numbered from 0.

# LAYOUT

```
header | frame 0 | frame 1 | ... | index
```

There are no gaps, and the file ends with the index. The header holds its own
checksum and the index's, and the index holds those of the frames, so each byte
is covered by one. The digest of a boot image is the SHA-256 of the whole file.

# HEADER

[[ *Offset*
:[ *Type*
:[ *Field*
|  0
:  8 bytes
:  magic: 89 59 4F 4C 4F 0D 0A 1A in hexadecimal
|  8
:  u32
:  version: 1
|  12
:  u32
:  block size: 4096
|  16
:  u64
:  compatible features
|  24
:  u64
:  incompatible features
|  32
:  u64
:  offset of the index
|  40
:  u32
:  size of the index in the file
|  44
:  u32
:  size of the index when decompressed
|  48
:  checksum
:  of the index
|  56
:  checksum
:  of bytes 0 to 55

The magic, the version and the header's checksum keep their places in every
version, so that damage can be told from a newer format. A reader checks the
magic, then that checksum, and then refuses a version or a block size that it
does not know.

A reader ignores the compatible features that it does not know, and refuses an
image with an incompatible one that it does not know. No feature is assigned
yet, and a writer leaves both fields 0.

# INDEX

The index is one zstd frame. Decompressed, it is a sequence of sections with nothing
after the last. Each section is:

[[ *Offset*
:[ *Type*
:[ *Field*
|  0
:  u32
:  type
|  4
:  u32
:  number of records
|  8
:  u32
:  size of all the records, in bytes
|  12
:  bytes
:  the records

Types rise strictly. Types 1 to 5 come first and are all present, even with no
records, and their records fill them exactly. A section of a higher type is
optional: a reader that does not know it skips it by its size. One that readers
must not skip comes with an incompatible feature. Types 6 and 7 are assigned.

## 1: layers

Paths are relative to a root. Root 0 is the source directory, and has no record.
Root _n_ is the layer of record _n_ - 1: a subtree that does not change, such as
a lower directory of a container's overlay. A record is two strings:

. The layer's path in the source when it was captured, or empty if the layer is
  the source itself.
. An id that names its content on any host, such as "sha256:" and an OCI diff
  id, or empty if there is none.

Both only help to find the layer again. Layers are listed uppermost first.

## 2: files

The files from which data was read. Each has at least one extent.

[[ *Offset*
:[ *Type*
:[ *Field*
|  0
:  u32
:  root
|  4
:  u64
:  size in bytes, below 2^63
|  12
:  u64
:  content hint; see *CONTENT HINT*
|  20
:  path
:  relative to the root

## 3: names

Names that were touched with no data read. They may be of any type, or not
exist. No pair of root and path appears twice among the files and the names
together.

[[ *Offset*
:[ *Type*
:[ *Field*
|  0
:  u32
:  root
|  4
:  path
:  relative to the root

## 4: frames

The stored blocks are cut into frames of 64 (256 KiB), and each is compressed as
a zstd frame of its own. Stored block _s_ is block _s_ mod 64 of frame _s_ / 64.
Frame 0 begins at byte 64 of the file, each other frame where the one before it
ends, and the index where the last one ends. So the index alone tells where any
block is.

[[ *Offset*
:[ *Type*
:[ *Field*
|  0
:  u32
:  size in the file; not 0
|  4
:  u32
:  number of blocks: 64, or 1 to 64 in the last frame
|  8
:  checksum
:  of the frame

A frame decompresses to exactly its number of blocks.

## 5: extents

The trace, in first-read order. An extent says that _count_ blocks of a file,
from _block_ on, hold the stored blocks from _stored_ on.

[[ *Offset*
:[ *Type*
:[ *Field*
|  0
:  u32
:  file: the number of its record in section 2
|  4
:  u32
:  count; not 0
|  8
:  u64
:  block
|  16
:  u32
:  stored; 0xFFFFFFFF if all the blocks hold only zeros

Every block of an extent begins before its file's size, and every stored block
that it names exists. No two extents share a block of a file; any number may
share a stored block. There are no more stored blocks than the extents that are
not zero have blocks.

## 6: times

Optional: when the blocks were first read. Take the blocks of all extents in
their order. Each record gives one time to the next _count_ of them.

[[ *Offset*
:[ *Type*
:[ *Field*
|  0
:  u32
:  count; not 0
|  4
:  u32
:  milliseconds since the record before, or since the first read

Blocks that are left after the last record have no time. The records fill the
section exactly, there are at most 65,536 of them, their counts add up to no
more than the extents' do, and their milliseconds to less than 2^32. Times have
no part in serving, so a reader ignores a section that breaks one of these
rules, and reads the rest of the image.

## 7: remote disk

Optional: where one of the files can be fetched. It has exactly one record.

[[ *Offset*
:[ *Type*
:[ *Field*
|  0
:  u32
:  file: the number of its record in section 2; its root is 0
|  4
:  32 bytes
:  SHA-256 of all the frames as they lie in the file, followed by the
   decompressed index up to this section's type
|  36
:  string
:  an http or https URL of printable ASCII, with no space, backslash or user name
|  then
:  32 bytes each
:  SHA-256 of each chunk of the file

A chunk is 262,144 bytes, and the last may be shorter. A chunk that holds only
zeros has 32 zero bytes in place of its digest, and is not fetched. The writer has
compared every recorded block of the file with the bytes that these digests are
of. The digest at offset 4 ties those blocks to this section, and a reader checks
it before it serves one for a file that has not arrived.

Only *yoloctl pull --stream* needs this section, and refuses an invalid one. The
copy that it puts in the store lacks it.

# CONTENT HINT

The hint finds a file under another name with at most eight reads. List the _n_
blocks that the file's extents cover, zero blocks too, in the order of their
offsets. With integer division:

```
k = min(n, 8)
hint = size of the file
for i in 0 .. k - 1:
    hint = XXH3-64(list[i * n / k], seed = hint)
```

Each hash is of the block's 4096 bytes, padding included. A candidate matches if
it has the same size, and its blocks at the same offsets give the same hint. A
hint proves nothing, and a wrong one does not make an image invalid.

# LIMITS

A reader refuses an image that passes one of these, and checks each before it
allocates by it. A writer fails rather than pass one.

[[ *What*
:[ *At most*
|  files and names together
:  1,048,576
|  blocks in all extents, and so extents
:  4,194,304 (16 GiB)
|  frames
:  65,536
|  layers
:  4,096
|  a path, without its NUL
:  4,095 bytes
|  a layer's id, without its NUL
:  255 bytes
|  a URL, without its NUL
:  8,191 bytes
|  chunks
:  4,194,304 (1 TiB)
|  the index, decompressed
:  268,435,456 bytes (256 MiB)
|  the index in the file, for _d_ bytes decompressed
:  _d_ + _d_ / 128 + 1024 bytes
|  a frame in the file
:  265,216 bytes

# WRITING

A reader must not rely on this section.

*yolofs* lists files and names in the order in which they were first touched,
stores blocks in first-read order, makes each extent as long as it can be, and
compresses at level 3. It stores no block of zeros, and refers a repeated block
to its first copy once their bytes compare equal. The same reads of the same
data give the same file but for its times, given the same version of libzstd.

A captured or learnt image has the times of one boot, to a millisecond or a
thousandth of the time, whichever is more. Blocks that another boot adds follow
without times. *yoloctl build* and *yoloctl merge* write none, so a merge of one
image gives a file that does not depend on the boot's speed.

A new image has mode 0600. It is written to an unnamed file, synced, linked as
_.yolo-new_ and renamed, and then the directory is synced. A crash or a full
disk leaves the old image or the new one. Only a crash between the link and the
rename, or during the write on a filesystem without *O_TMPFILE*, leaves
_.yolo-new_; the next image written to that directory removes it.

Read an image with *pread*(2), not *mmap*(2): it can shrink at any moment.

# TRACE TEXT

*yoloctl trace* prints one run of blocks a line, in first-read order: the offset
and the length in bytes, and the path, with tabs between them. Both numbers are
multiples of 4096, so a run may pass the end of its file. Names without data
come last, with a length of 0. A path in a layer follows the layer's own path.
Each layer has a line of length 0 too, whose path ends in a slash.

```
0	4096	debian.raw
1048576	131072	debian.raw
0	0	seed.iso
```

With *--times* it prints only the reads, cut wherever the time changes, each
after its seconds since the first read, or after "-", and a tab. The parser takes
that form too, with tabs and any number of decimals, and keeps the times up to the
first read that has none.

In a path, \\x and two hexadecimal digits stand for one byte. That is how these
are printed: control characters, bytes that are not UTF-8, a space at either
end, and backslash, double quote, comma, semicolon and "#".

The parser also takes the following.

- Lines that end in LF, CRLF or CR, of up to 65,536 bytes; a UTF-8 byte order
  mark; blank lines and rows of empty fields.
- A comment, from a "#" that begins a field or follows a blank. A line that
  begins with a spreadsheet's error value, such as #N/A, is an error.
- A header line with the titles "offset"; "length", "size" or "bytes"; and
  "path", "file" or "name", in that order and in any letter case.
- Commas, semicolons, or tabs and spaces between the fields, one kind in a line.
  Blanks around a field are dropped. A path may hold spaces.
- A field in double quotes, within which two of them stand for one.
- A path with "./" or a doubled slash in it, as *find*(1) prints them.
- Reads that overlap, or are not aligned. Each adds the blocks that it touches
  and the trace lacks.

Numbers are decimal. Any other line is an error that gives its number, and so is
a trace without a read.

# SEE ALSO

*yolofs*(8), *yoloctl*(1), *zstd*(1), *xxhsum*(1)
