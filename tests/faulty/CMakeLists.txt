# build/tests/faulty/faulty.so is the CPU port with the defect that `--port-option defect=NAME` names.
file(GLOB defect_sources CONFIGURE_DEPENDS *.c)
list(FILTER defect_sources EXCLUDE REGEX "/test_[^/]*$")
add_library(lks_defects OBJECT ${defect_sources})
target_link_libraries(lks_defects PUBLIC lks_cpu)
# Its tables leave out the columns that are zero.
target_compile_options(lks_defects PRIVATE -Wno-missing-field-initializers)
add_library(faulty MODULE)
set_target_properties(faulty PROPERTIES PREFIX "")
target_link_libraries(faulty PRIVATE lks_defects)

add_executable(faulty.defects test_faulty.c)
target_link_libraries(faulty.defects PRIVATE lks_defects lks_test_support)
target_compile_definitions(faulty.defects PRIVATE FAULTY_PORT="$<TARGET_FILE:faulty>")
add_dependencies(faulty.defects faulty lockstep_cli)
add_test(NAME faulty.defects COMMAND faulty.defects)
set_tests_properties(faulty.defects PROPERTIES LABELS faulty)
