# Installs the library and the program, with the files of find_package and pkg-config. The prefix may be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS ridgefuse-run)
install(TARGETS ridgefuse EXPORT ridgefuse INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES include/ridgefuse.h TYPE INCLUDE)

set(package "${CMAKE_INSTALL_LIBDIR}/cmake/ridgefuse")
install(EXPORT ridgefuse NAMESPACE ridgefuse:: FILE ridgefuseConfig.cmake DESTINATION "${package}")
write_basic_package_version_file(ridgefuseConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/ridgefuseConfigVersion.cmake" DESTINATION "${package}")

# Only one kind of library is installed, so a static one's own needs are always listed.
set(libraries "")
if(NOT BUILD_SHARED_LIBS)
  set(libraries ${linked_dependencies})
  list(TRANSFORM libraries PREPEND -l REGEX "^[a-z]+$")
  list(JOIN libraries " " libraries)
endif()
file(RELATIVE_PATH headers "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/ridgefuse.pc.in ridgefuse.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/ridgefuse.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
