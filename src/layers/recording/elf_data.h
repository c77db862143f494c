/*
 * A loader maps a program's data privately. Its first write to such a page copies it from the page
 * cache without mapping or marking it there, so only the file's headers tell that it is needed.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* If `fd` is a 64-bit ELF file, sets the byte of each page that a writable segment has to 1. */
void yolo_elf_add_data_pages(int fd, uint8_t *pages, size_t count);
