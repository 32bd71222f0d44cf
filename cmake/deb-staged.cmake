# Run by CPack on the staged files, before it packs them.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()
set(staged ${CPACK_TEMPORARY_DIRECTORY})

# The folders must not keep the umask of whoever makes the package.
execute_process(COMMAND chmod -R u=rwX,go=rX ${staged} COMMAND_ERROR_IS_FATAL ANY)

# Depends comes from the program and the library alone. CPack's own search would also read the
# optional modules, and make everyone install CUDA and MPI.
list(TRANSFORM CPACK_LKS_NEEDED PREPEND ${staged}${CPACK_PACKAGING_INSTALL_PREFIX}/
  OUTPUT_VARIABLE needed)
# dpkg-shlibdeps wants a source package around it, and knows a package's own files by DEBIAN.
file(WRITE ${CPACK_TOPLEVEL_DIRECTORY}/debian/control "")
file(COPY ${CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA} DESTINATION ${staged}/DEBIAN)
execute_process(COMMAND dpkg-shlibdeps -O -S${staged} -xlockstep ${needed}
  WORKING_DIRECTORY ${CPACK_TOPLEVEL_DIRECTORY}
  RESULT_VARIABLE status OUTPUT_VARIABLE found ERROR_VARIABLE complaints)
file(REMOVE_RECURSE ${staged}/DEBIAN)
if(NOT status EQUAL 0 OR NOT found MATCHES "shlibs:Depends=([^\n]+)")
  message(FATAL_ERROR "A .deb needs dpkg-dev, and a build against Debian's own libraries. "
    "dpkg-shlibdeps gave: ${status}\n${complaints}")
endif()

# libopenblas0 may be any build. Ranks call it at once, so they need the one with locks.
string(REGEX REPLACE "libopenblas0( |,|$)" "libopenblas0-pthread\\1"
  CPACK_DEBIAN_PACKAGE_DEPENDS "${CMAKE_MATCH_1}")
