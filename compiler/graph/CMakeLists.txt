tegula_compiler_library(graph
  SOURCES
    choose_layouts.cpp
    control_flow_rules.cpp
    extract_rules.cpp
    generic_rules.cpp
    generics.cpp
    hoist_constants.cpp
    pack_weights.cpp
    scalar_rules.cpp
    shape_rules.cpp
    simplify.cpp
    sweep.cpp
    tensor_facts.cpp
    winograd.cpp
  DEPENDS tegula_ir
)
