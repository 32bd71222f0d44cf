# lockstep_add_conformance_tests(NAME PORT port [QUICK] [ARGUMENTS flag...])
#
# Adds the conformance suite to CTest, with the label "conformance". A test NAME.CHAPTER has each
# chapter's small cases. Those with a cost are in NAME.medium and NAME.large, and every case that
# needs gigabytes is in the latter, so that no two of them run at once. If ARGUMENTS select cases,
# the chapters' tests have all that they select. With QUICK there is only the test NAME.quick.
#
# `port` is a library's target, its path, cpu or cuda. ARGUMENTS go to `lockstep conform`. Each test
# leaves TEST.xml and TEST.html in the current binary folder.
function(lockstep_add_conformance_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "QUICK" "PORT" "ARGUMENTS")
  if(NOT ARG_PORT OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR
      "usage: lockstep_add_conformance_tests(NAME PORT port [QUICK] [ARGUMENTS flag...])")
  endif()
  if(TARGET ${ARG_PORT})
    set(ARG_PORT $<TARGET_FILE:${ARG_PORT}>)
  endif()
  set(flags --port ${ARG_PORT} ${ARG_ARGUMENTS})
  if(ARG_QUICK)
    _lockstep_add_conformance_test(${name}.quick --quick ${flags})
    return()
  endif()
  set(small)
  if(NOT ARG_ARGUMENTS MATCHES "(^|;)--(quick|filter|max-cost|spec|fixtures)(=|;|$)")
    set(small --max-cost 0)
    _lockstep_add_conformance_test(${name}.medium --min-cost 1 --max-cost 499999999 ${flags})
    _lockstep_add_conformance_test(${name}.large --min-cost 500000000 ${flags})
    # They start first, and never beside the same test of another port.
    set_tests_properties(${name}.medium PROPERTIES COST 100 RESOURCE_LOCK lockstep_medium)
    set_tests_properties(${name}.large PROPERTIES COST 200 RESOURCE_LOCK lockstep_large)
  endif()
  foreach(chapter
      port numerics initialisation training execution shapes sharding offloading schedules)
    _lockstep_add_conformance_test(${name}.${chapter} --filter ${chapter} ${small} ${flags})
  endforeach()
endfunction()

function(_lockstep_add_conformance_test test)
  add_test(NAME ${test}
    COMMAND lockstep::program conform ${ARGN} --junit ${test}.xml --html ${test}.html)
  set_tests_properties(${test} PROPERTIES LABELS conformance)
endfunction()
