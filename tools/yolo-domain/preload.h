/* The libvirt hook's work: having a domain's boot images loaded before its QEMU starts. */
#pragma once

#include "xml.h"

/* Tells each yolofs mount which of its files are about to be booted from. May wait for one. */
void yolo_preload(xmlNode *domain);
