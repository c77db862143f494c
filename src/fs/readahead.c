#include "fs/readahead.h"
