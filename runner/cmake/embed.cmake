# Lets a target's sources include NAME.inc: the words of NAME.spv, as the items of an array.
function(embed_spirv target file)
  get_filename_component(name "${file}" NAME_WE)
  file(READ "${file}" digits HEX)
  string(REGEX REPLACE "(..)(..)(..)(..)" "0x\\4\\3\\2\\1,\n" words "${digits}")
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/shaders/${name}.inc" CONTENT "${words}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  target_include_directories(${target} PRIVATE "${PROJECT_BINARY_DIR}/shaders")
endfunction()
