# The target ridgefuse_dependencies: Vulkan's headers, cJSON, and the system's libraries.
add_library(ridgefuse_dependencies INTERFACE)
target_link_libraries(ridgefuse_dependencies INTERFACE ${CMAKE_DL_LIBS} $<$<NOT:$<PLATFORM_ID:Windows>>:m>)

find_path(RIDGEFUSE_VULKAN_HEADERS vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
if(NOT RIDGEFUSE_VULKAN_HEADERS)
  message(FATAL_ERROR "Vulkan's headers were not found. Install them (on Debian: libvulkan-dev), "
                      "or set RIDGEFUSE_VULKAN_HEADERS to the folder that holds vulkan/.")
endif()
target_include_directories(ridgefuse_dependencies SYSTEM INTERFACE "${RIDGEFUSE_VULKAN_HEADERS}")

if(RIDGEFUSE_CJSON_SOURCE)
  add_library(ridgefuse_cjson STATIC "${RIDGEFUSE_CJSON_SOURCE}/cJSON.c")
  target_compile_definitions(ridgefuse_cjson PUBLIC CJSON_HIDE_SYMBOLS PRIVATE ENABLE_LOCALES)
  # The sources include it by the path that it has once installed.
  configure_file("${RIDGEFUSE_CJSON_SOURCE}/cJSON.h" cjson/cjson/cJSON.h COPYONLY)
  target_include_directories(ridgefuse_cjson SYSTEM INTERFACE "${PROJECT_BINARY_DIR}/cjson")
  target_link_libraries(ridgefuse_dependencies INTERFACE ridgefuse_cjson)
else()
  find_path(RIDGEFUSE_CJSON_HEADERS cjson/cJSON.h)
  find_library(RIDGEFUSE_CJSON_LIBRARY cjson)
  if(NOT RIDGEFUSE_CJSON_HEADERS OR NOT RIDGEFUSE_CJSON_LIBRARY)
    message(FATAL_ERROR "cJSON was not found. Install it (on Debian: libcjson-dev), "
                        "or set RIDGEFUSE_CJSON_SOURCE to the folder that holds cJSON.c.")
  endif()
  target_include_directories(ridgefuse_dependencies SYSTEM INTERFACE "${RIDGEFUSE_CJSON_HEADERS}")
  target_link_libraries(ridgefuse_dependencies INTERFACE "${RIDGEFUSE_CJSON_LIBRARY}")
endif()
