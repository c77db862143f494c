#include "fs/boots.h"
