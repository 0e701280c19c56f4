cmake_minimum_required(VERSION 3.20)
project(ridgefuse LANGUAGES C)

set(RIDGEFUSE_CJSON_SOURCE "" CACHE PATH "A folder with cJSON.c and cJSON.h, to build in place of the system's")
option(RIDGEFUSE_STRICT "Make warnings errors" OFF)

if(CMAKE_C_BYTE_ORDER STREQUAL "BIG_ENDIAN")
  message(FATAL_ERROR "Bundles are little-endian, and the runner does not convert them.")
endif()
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/dependencies.cmake)
include(cmake/embed.cmake)

if(MSVC)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS)
else()
  add_compile_definitions(_XOPEN_SOURCE=700 _FILE_OFFSET_BITS=64)
  add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
                      -Wformat=2 -Wvla $<$<BOOL:${RIDGEFUSE_STRICT}>:-Werror>)
endif()

file(GLOB library_sources CONFIGURE_DEPENDS src/*.c)
add_library(ridgefuse STATIC ${library_sources})
target_include_directories(ridgefuse PUBLIC include)
target_link_libraries(ridgefuse PRIVATE ridgefuse_dependencies)
foreach(probe loop subgroup shuffle matrix_float16 matrix_int8)
  embed_spirv(ridgefuse "${PROJECT_SOURCE_DIR}/../ridgefuse/shaders/probe_${probe}.spv")
endforeach()

file(GLOB program_sources CONFIGURE_DEPENDS program/*.c)
add_executable(ridgefuse-run ${program_sources})
target_link_libraries(ridgefuse-run PRIVATE ridgefuse ridgefuse_dependencies)

install(TARGETS ridgefuse ridgefuse-run)
install(FILES include/ridgefuse.h TYPE INCLUDE)
