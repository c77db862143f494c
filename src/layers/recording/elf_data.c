#include "layers/recording/elf_data.h"

#include "base/io.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_SEGMENTS = 64
};

void
yolo_elf_add_data_pages(int fd, uint8_t *pages, size_t count)
{
    uint64_t page_size = (uint64_t)getpagesize();
    Elf64_Phdr segments[MAX_SEGMENTS];
    Elf64_Ehdr header;

    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    if (yolo_pread_all(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return;

    ssize_t size = yolo_pread_all(
        fd, segments, MIN(header.e_phnum, MAX_SEGMENTS) * sizeof *segments, header.e_phoff);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof *segments; i++) {
        const Elf64_Phdr *segment = &segments[i];
        uint64_t end = (segment->p_offset + segment->p_filesz + page_size - 1) / page_size;

        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W))
            continue;
        for (uint64_t page = segment->p_offset / page_size; page < MIN(end, count); page++)
            pages[page] = 1;
    }
}
