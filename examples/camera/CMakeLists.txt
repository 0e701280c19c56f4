cmake_minimum_required(VERSION 3.20)
project(camera LANGUAGES C)

find_package(ridgefuse REQUIRED)
find_package(Vulkan REQUIRED)

add_executable(camera camera.c gpu.c)
target_link_libraries(camera PRIVATE ridgefuse::ridgefuse Vulkan::Vulkan)
