#include "fs/revalidate.h"

void
yolo_revalidate_start(YoloFs *fs G_GNUC_UNUSED)
{
}
