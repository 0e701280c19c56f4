// Calls the library as a test tells it to, a line at a time. session.py is the other end.
#pragma once

#include <vulkan/vulkan.h>

#include <ridgefuse.h>

void follow_script(const rf_vulkan *vulkan);
