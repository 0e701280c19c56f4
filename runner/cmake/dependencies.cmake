# Vulkan's headers, cJSON and libzip. It makes the target ridgefuse_dependencies to compile against, and two
# lists: the objects of what is built from source, and the libraries to link.
add_library(ridgefuse_dependencies INTERFACE)
set(built_dependencies "")
set(linked_dependencies "")

find_path(RIDGEFUSE_VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
if(NOT RIDGEFUSE_VULKAN_HEADERS)
  message(FATAL_ERROR "Vulkan's headers were not found. Install them (on Debian: libvulkan-dev), "
                      "or set RIDGEFUSE_VULKAN_HEADERS to the folder that holds vulkan/.")
endif()
target_include_directories(ridgefuse_dependencies SYSTEM INTERFACE "${RIDGEFUSE_VULKAN_HEADERS}")

macro(use_installed name header options)
  string(TOUPPER "RIDGEFUSE_${name}" prefix)
  find_path(${prefix}_HEADERS ${header})
  find_library(${prefix}_LIBRARY ${name})
  if(NOT ${prefix}_HEADERS OR NOT ${prefix}_LIBRARY)
    message(FATAL_ERROR "lib${name} was not found. Install it (on Debian: lib${name}-dev), or set ${options}.")
  endif()
  target_include_directories(ridgefuse_dependencies SYSTEM INTERFACE "${${prefix}_HEADERS}")
  list(APPEND linked_dependencies "${${prefix}_LIBRARY}")
endmacro()

if(RIDGEFUSE_CJSON_SOURCE)
  add_library(ridgefuse_cjson OBJECT "${RIDGEFUSE_CJSON_SOURCE}/cJSON.c")
  target_compile_definitions(ridgefuse_cjson PRIVATE CJSON_HIDE_SYMBOLS ENABLE_LOCALES)
  target_compile_definitions(ridgefuse_dependencies INTERFACE CJSON_HIDE_SYMBOLS)
  # The sources include it by the path that it has once installed.
  configure_file("${RIDGEFUSE_CJSON_SOURCE}/cJSON.h" cjson/cjson/cJSON.h COPYONLY)
  target_include_directories(ridgefuse_dependencies SYSTEM INTERFACE "${PROJECT_BINARY_DIR}/cjson")
  list(APPEND built_dependencies $<TARGET_OBJECTS:ridgefuse_cjson>)
else()
  use_installed(cjson cjson/cJSON.h "RIDGEFUSE_CJSON_SOURCE to the folder that holds cJSON.c")
endif()

use_installed(zip zip.h "RIDGEFUSE_ZIP_HEADERS and RIDGEFUSE_ZIP_LIBRARY")

list(APPEND linked_dependencies ${CMAKE_DL_LIBS})
if(NOT WIN32)
  list(APPEND linked_dependencies m)
endif()
target_link_libraries(ridgefuse_dependencies INTERFACE ${linked_dependencies})
