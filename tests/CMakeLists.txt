pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)
find_library(MPFR mpfr REQUIRED)
find_library(GMP gmp REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(lks_test_support STATIC ${support_sources})
target_include_directories(lks_test_support PUBLIC support)
target_link_libraries(lks_test_support PUBLIC lks_internal PkgConfig::CHECK)
target_compile_definitions(lks_test_support PUBLIC
  LKS_SOURCE_DIR="${PROJECT_SOURCE_DIR}" LKS_BINARY_DIR="${PROJECT_BINARY_DIR}"
  LKS_PROGRAM="$<TARGET_FILE:lockstep_cli>")
# Lets a test fail any allocation that the library makes: see support/allocation.h.
target_link_options(lks_test_support PUBLIC
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=posix_memalign,--undefined=__wrap_malloc)

# Each unit/FOLDER/test_NAME.c is the test FOLDER.NAME, labelled FOLDER. The folder's other files
# are its helpers.
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit
     unit/*)
foreach(folder IN LISTS folders)
  file(GLOB helpers CONFIGURE_DEPENDS unit/${folder}/*.c)
  set(tests ${helpers})
  list(FILTER tests INCLUDE REGEX "/test_[^/]*$")
  list(FILTER helpers EXCLUDE REGEX "/test_[^/]*$")
  set(libraries lks_test_support ${MPFR} ${GMP})
  if(helpers)
    add_library(lks_test_${folder} STATIC ${helpers})
    target_link_libraries(lks_test_${folder} PUBLIC ${libraries})
    set(libraries lks_test_${folder})
  endif()
  foreach(source IN LISTS tests)
    string(REGEX REPLACE ".*/test_([^/]*)\\.c$" "${folder}.\\1" name ${source})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${libraries})
    # Optimising a test's assertions takes longer than running them. The kernels' tests compute.
    if(NOT folder STREQUAL "kernels")
      target_compile_options(${name} PRIVATE -O0)
    endif()
    if(TARGET lks_tuned_instrumented AND folder MATCHES "^(kernels|cpu|layers)$")
      target_link_libraries(${name} PRIVATE lks_tuned_instrumented)
    endif()
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES LABELS ${folder})
  endforeach()
endforeach()

add_subdirectory(cudasim)
add_subdirectory(bench)
add_subdirectory(nvcc)
add_subdirectory(conformance)
add_subdirectory(gpu)
add_subdirectory(mpi)
add_subdirectory(ports)
add_subdirectory(install)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# The other folders need no order, and keep their programs to themselves.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
get_directory_property(added SUBDIRECTORIES)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  if(NOT folder IN_LIST added)
    add_subdirectory(${folder})
  endif()
endforeach()

# The manual's example, which sees the public headers and the shared library alone.
add_executable(own_model ${PROJECT_SOURCE_DIR}/docs/example/own_model.c)
target_link_libraries(own_model PRIVATE lockstep lks_warnings)
add_test(NAME engine.example COMMAND own_model)
set_tests_properties(engine.example PROPERTIES LABELS engine)
