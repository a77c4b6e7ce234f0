find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

# `tegula` has zlib inside, so that it stays the one file that a deployment needs.
find_library(TEGULA_STATIC_ZLIB libz.a REQUIRED)
find_package(ZLIB REQUIRED)

set(gpu_sources api/executable.cpp api/transfers.cpp
  device/gpu.cpp device/gpu_code.cpp device/gpu_launcher.cpp device/gpu_pacer.cpp
  device/mirroring_launcher.cpp
  processes/gpu_exchanger.cpp processes/linked_exchanger.cpp processes/role.cpp)
if(TEGULA_GPUS)
  # Only Vulkan's headers are needed. Both drivers are looked for at run time.
  find_path(TEGULA_VULKAN_HEADERS vulkan/vulkan_core.h REQUIRED)
  set(vulkan_sources device/vulkan/blocks.cpp device/vulkan/device.cpp device/vulkan/halves.cpp
    device/vulkan/matrices.cpp device/vulkan/pipelines.cpp device/vulkan/queue.cpp device/vulkan/recorder.cpp
    device/vulkan/staging.cpp device/vulkan/submitter.cpp device/vulkan/vulkan_gpu.cpp)
  set_source_files_properties(${vulkan_sources} PROPERTIES
    COMPILE_FLAGS -Wno-missing-field-initializers)
  list(APPEND gpu_sources device/cuda/context.cpp device/cuda/cuda_gpu.cpp device/cuda/driver.cpp
    device/cuda/kernels.cpp device/cuda/queue.cpp device/cuda/tensor_maps.cpp
    device/cuda/nccl.cpp device/cuda/transfer_kernel.cpp
    device/parallel_loading.cpp ${vulkan_sources})
else()
  list(APPEND gpu_sources device/no_gpus.cpp)
endif()

set(process_sources processes/agreement.cpp processes/deadlocks.cpp processes/hydra.cpp
  processes/channel.cpp processes/core_share.cpp processes/host_exchanger.cpp
  processes/job.cpp processes/mpi.cpp processes/mpi_library.cpp processes/mpi_process.cpp
  processes/notices.cpp processes/rounds.cpp)

add_library(tegula_runtime STATIC
  base/control_groups.cpp base/cpu_features.cpp base/descriptor.cpp base/input_file.cpp
  base/interruption.cpp base/memory.cpp base/memory_use.cpp
  base/output_file.cpp base/packed_memory.cpp base/sharding.cpp base/status.cpp
  base/tensor_type.cpp base/topology.cpp
  io/compare.cpp io/element_text.cpp io/float_codec.cpp io/npy.cpp io/read_values.cpp
  io/tensor.cpp io/tensor_text.cpp io/write_results.cpp
  io/gguf.cpp io/npz.cpp io/parameter_files.cpp io/safetensors.cpp io/shards.cpp
  module/disassemble.cpp module/dispatches.cpp module/module.cpp module/verify_program.cpp
  module/exchanges.cpp module/vmvx_code.cpp
  vm/allocator.cpp vm/call_frame.cpp vm/interpreter.cpp vm/states.cpp
  device/cpu/cpu_code.cpp device/cpu/cpu_device.cpp device/cpu/cpu_launcher.cpp
  device/cpu/tile_board.cpp device/cpu/vmvx_interpreter.cpp device/cpu/vmvx_matmul.cpp
  ${process_sources} api/host_calls.cpp api/host_functions.cpp api/host_print.cpp
  api/session.cpp api/tegula.cpp api/tracer.cpp api/weights.cpp api/whole_values.cpp
  ${gpu_sources})
target_link_libraries(tegula_runtime PUBLIC tegula_format Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tegula_runtime PRIVATE nlohmann_json::nlohmann_json ${TEGULA_STATIC_ZLIB})
target_include_directories(tegula_runtime SYSTEM PRIVATE ${TEGULA_VULKAN_HEADERS})
target_compile_options(tegula_runtime PRIVATE -fno-exceptions -ffunction-sections)

# These mostly check headers, write messages or wait for a GPU or another process,
# so their size matters more than their speed.
set_source_files_properties(
  base/control_groups.cpp api/host_functions.cpp api/host_print.cpp api/tracer.cpp
  base/cpu_features.cpp base/input_file.cpp base/sharding.cpp io/element_text.cpp
  io/tensor_text.cpp module/exchanges.cpp module/verify_program.cpp
  api/weights.cpp api/whole_values.cpp base/output_file.cpp base/topology.cpp io/npy.cpp io/npz.cpp
  io/parameter_files.cpp io/read_values.cpp io/safetensors.cpp io/write_results.cpp
  module/disassemble.cpp module/module.cpp module/vmvx_code.cpp vm/states.cpp ${gpu_sources}
  ${process_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Oz>)
# A square root vectorizes only if it need not set errno, and some loops cannot on every CPU.
set_source_files_properties(device/cpu/vmvx_interpreter.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-math-errno;-Wno-pass-failed")
set_source_files_properties(api/tegula.cpp PROPERTIES
  COMPILE_DEFINITIONS TEGULA_VERSION="${PROJECT_VERSION}")
set_target_properties(tegula_runtime PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

# libtegula.so has the same objects, and exports only the C API. It may have installed a signal
# handler, so it is never unloaded.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
add_library(tegula_shared SHARED $<TARGET_OBJECTS:tegula_runtime>)
target_link_libraries(tegula_shared PRIVATE
  tegula_format Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_link_options(tegula_shared PRIVATE
  LINKER:--gc-sections LINKER:-z,nodelete LINKER:--version-script=${exports})
set_target_properties(tegula_shared PROPERTIES
  OUTPUT_NAME tegula LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})
