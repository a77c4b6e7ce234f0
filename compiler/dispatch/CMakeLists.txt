tegula_compiler_library(dispatch
  SOURCES
    carry_sizes.cpp
    debugging.cpp
    deduplicate.cpp
    expressions.cpp
    form_dispatches.cpp
    fusion_plan.cpp
    kernel_kinds.cpp
    loosen_softmaxes.cpp
    ramps.cpp
    seams.cpp
    share_keys.cpp
    walks.cpp
  DEPENDS tegula_schedule
)
