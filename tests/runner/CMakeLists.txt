# The runner as a part of another project, all under the address and undefined-behaviour sanitisers.
cmake_minimum_required(VERSION 3.20)
project(application LANGUAGES C)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
add_compile_options(-g -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_link_options(-fsanitize=address,undefined)
add_subdirectory(../../runner runner)

add_executable(application application.c quirks.c script.c)
target_compile_options(application PRIVATE -Wall -Wextra -Werror)
target_link_libraries(application PRIVATE ridgefuse::ridgefuse vulkan)

add_executable(decide decide.c)
target_compile_options(decide PRIVATE -Wall -Wextra -Werror)
target_link_libraries(decide PRIVATE ridgefuse_objects)
