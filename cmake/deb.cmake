# The Debian package, which cmake/package makes.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT Lockstep CACHE STRING "The Maintainer field of the Debian package")
set(CPACK_PACKAGE_DESCRIPTION
"Lockstep trains models across pipelined, sharded and offloaded ranks, with the
same bits in every layout. This package has the program, the library and its
headers, the conformance suite, examples and the manual.

The CUDA port, if it was built, needs the CUDA runtime, cuBLAS and NCCL, and
the MPI transport needs Open MPI. Nothing else needs any of them.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)

set(control ${PROJECT_BINARY_DIR}/cmake/control)
file(WRITE ${control}/shlibs "liblockstep ${PROJECT_VERSION_MAJOR} lockstep (>= ${PROJECT_VERSION})\n")
file(WRITE ${control}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${control}/shlibs ${control}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# With no component named, CPack would overwrite the install_manifest.txt of a real installation.
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} lockstep Unspecified /)

set(CPACK_LKS_NEEDED
  ${CMAKE_INSTALL_BINDIR}/lockstep ${CMAKE_INSTALL_LIBDIR}/liblockstep.so.${PROJECT_VERSION})
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/deb-staged.cmake)
include(CPack)

add_custom_target(deb COMMAND ${CMAKE_CPACK_COMMAND} USES_TERMINAL)
add_dependencies(deb lockstep_cli)
if(TARGET cuda_port)
  add_dependencies(deb cuda_port)
endif()
