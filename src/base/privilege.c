#include "base/privilege.h"

#include <linux/capability.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

bool
yolo_set_capability(int capability, bool on)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets) < 0)
        return false;

    uint32_t *effective = &sets[CAP_TO_INDEX(capability)].effective;
    bool before = *effective & CAP_TO_MASK(capability);
    *effective = on ? *effective | CAP_TO_MASK(capability) : *effective & ~CAP_TO_MASK(capability);
    syscall(SYS_capset, &header, sets);
    return before;
}
