# rbfpso_add_model(<target> <model.json> [export options...])
#
# Lets <target> include "<stem of the model file>.h", which is exported again whenever the model
# file changes. The options go to `rbfpso export`, such as --fixed.
find_program(RBFPSO rbfpso REQUIRED)

function(rbfpso_add_model target model)
  get_filename_component(model "${model}" ABSOLUTE)
  get_filename_component(stem "${model}" NAME_WLE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_models")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${folder}/${stem}.h"
    COMMAND "${RBFPSO}" export "${model}" --c ${ARGN} -o "${folder}/${stem}.h"
    DEPENDS "${model}"
    VERBATIM)
  target_sources(${target} PRIVATE "${folder}/${stem}.h")
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
