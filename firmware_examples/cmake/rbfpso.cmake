# rbfpso_add_model(<target> <model.json> [export options...])
#
# Lets <target> include "<stem of the model file>.h", which is exported again whenever the model
# file changes. The options go to `rbfpso export`, such as --fixed. With --source,
# <target> also compiles the .c file that goes with the header.
find_program(RBFPSO rbfpso REQUIRED)

function(rbfpso_add_model target model)
  get_filename_component(model "${model}" ABSOLUTE)
  get_filename_component(stem "${model}" NAME_WLE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}_models")
  file(MAKE_DIRECTORY "${folder}")
  set(files "${folder}/${stem}.h")
  set(format --c)
  list(FIND ARGN --source place)
  if(place GREATER -1)
    list(APPEND files "${folder}/${stem}.c")
    set(format "")
  endif()
  add_custom_command(
    OUTPUT ${files}
    COMMAND "${RBFPSO}" export "${model}" ${format} ${ARGN} -o "${folder}/${stem}.h"
    DEPENDS "${model}"
    VERBATIM)
  target_sources(${target} PRIVATE ${files})
  target_include_directories(${target} PRIVATE "${folder}")
endfunction()
