// Tegula's runtime, for C and for every language that can call C.
//
// A module is a loaded .tgm file. It never changes, and any number of threads may share it. A
// session holds what calls need: the module's state and its working memory. It runs one call at a
// time, so a thread that calls at the same time as another needs its own. All sessions of a process
// share the worker threads, which end with the last of them.
//
// A module holds machine code, which runs with the rights of the process. Loading finds a damaged
// module, not a hostile one: trust a module as you would a shared library.
#pragma once

// NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C.
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TEGULA_API __attribute__((visibility("default")))

/// The numbers up to 4 are also the exit codes of the `tegula` command.
typedef enum tegula_status {
  TEGULA_OK = 0,
  /// An unreadable or damaged file, a wrong type or shape, or a failed assertion or host function.
  TEGULA_BAD_INPUT = 2,
  /// Not enough memory or threads, a missing feature, or a device that failed.
  TEGULA_RESOURCE_FAILED = 3,
  /// A bug in Tegula.
  TEGULA_INTERNAL_ERROR = 4,
  /// The call was stopped by `tegula_session_cancel` or by an interrupt handler.
  TEGULA_CANCELLED = 5,
} tegula_status;

/// The message of this thread's last failure, valid until its next one.
TEGULA_API const char *tegula_last_error(void);

/// The release, such as "0.1.0".
TEGULA_API const char *tegula_version(void);

// Tensors

/// A type under 8 bits takes one byte an element and lies in its low bits. An i1 is 0 or 1.
typedef enum tegula_element_type {
  TEGULA_I1 = 1,
  TEGULA_I2,
  TEGULA_I4,
  TEGULA_I8,
  TEGULA_I16,
  TEGULA_I32,
  TEGULA_I64,
  TEGULA_U2,
  TEGULA_U4,
  TEGULA_U8,
  TEGULA_U16,
  TEGULA_U32,
  TEGULA_U64,
  TEGULA_F4E2M1FN,
  TEGULA_F6E2M3FN,
  TEGULA_F6E3M2FN,
  TEGULA_F8E3M4,
  TEGULA_F8E4M3,
  TEGULA_F8E4M3FN,
  TEGULA_F8E4M3FNUZ,
  TEGULA_F8E4M3B11FNUZ,
  TEGULA_F8E5M2,
  TEGULA_F8E5M2FNUZ,
  TEGULA_F8E8M0FNU,
  TEGULA_BF16,
  TEGULA_F16,
  TEGULA_F32,
  TEGULA_F64,
  TEGULA_COMPLEX_F32,
  TEGULA_COMPLEX_F64,
} tegula_element_type;

/// Such as "f32", or NULL if there is no such type.
TEGULA_API const char *tegula_element_name(int32_t element_type);

/// In bytes, or 0 if there is no such type.
TEGULA_API size_t tegula_element_size(int32_t element_type);

/// In a signature, a size that is known only at run time.
#define TEGULA_DYNAMIC_SIZE (-1)

/// A dense, row-major tensor. It owns nothing.
typedef struct tegula_tensor {
  /// A `tegula_element_type`.
  int32_t element_type;
  int32_t rank;
  const int64_t *shape;
  /// Aligned to the element type. May be NULL if there are no elements.
  const void *data;
} tegula_tensor;

/// Memory of the caller's for a result, aligned to its element type.
typedef struct tegula_buffer {
  void *data;
  size_t size_bytes;
} tegula_buffer;

// Host functions
//
// A module may call functions of its host. It finds them by their names when it is loaded.

/// A constant that the program gives to a host function.
typedef struct tegula_attribute {
  const char *name;
  /// NULL unless it is a string, whose bytes `value` then has too.
  const char *text;
  /// A number has rank 0.
  tegula_tensor value;
} tegula_attribute;

/// All of it is in the host's memory, and valid until the function returns.
typedef struct tegula_host_call {
  const char *name;
  size_t argument_count;
  const tegula_tensor *arguments;
  size_t result_count;
  /// The types and shapes that the program expects.
  const tegula_tensor *results;
  /// For each result, the memory to fill. It is that of an argument only where the program asks for
  /// an update in place.
  void *const *destinations;
  size_t attribute_count;
  const tegula_attribute *attributes;
} tegula_host_call;

/// Runs on the thread that makes a call, in the middle of it, and may use other sessions. It
/// returns NULL, or a message with which the call fails as bad input. That is copied at once.
typedef const char *(*tegula_host_callback)(void *context, const tegula_host_call *call);

/// For all modules that the process loads from now on, which `context` must outlive. It replaces an
/// earlier function of that name, and a NULL `callback` removes one. Any thread may call this.
TEGULA_API tegula_status tegula_register_host_function(const char *name,
                                                       tegula_host_callback callback,
                                                       void *context);

typedef struct tegula_host_function {
  const char *name;
  tegula_host_callback callback;
  void *context;
} tegula_host_function;

/// Registers the functions of a shared library, which is never unloaded. It lists them in an array
/// called `tegula_host_functions`, of `tegula_host_function`, up to one whose name is NULL.
TEGULA_API tegula_status tegula_load_host_library(const char *path);

/// Gives the function of that name, or NULL to leave it to those that are registered.
typedef tegula_host_callback (*tegula_host_finder)(void *context, const char *name);

// Modules

typedef struct tegula_module tegula_module;

/// Zero this and set `struct_size`; zero is the default of every option.
typedef struct tegula_module_options {
  size_t struct_size;
  /// Code and metadata are always checked.
  bool skip_weight_checksums;
  /// The safetensors, GGUF or .npz files of a module with external parameters. Loading packs them,
  /// once for all sessions, and does not need the files afterwards.
  const char *const *parameter_paths;
  size_t parameter_path_count;
  /// "cpu", "cuda" or "vulkan", and perhaps ":INDEX". By default, the best that the module can use.
  const char *device;
  /// Maps the file instead of reading it. Processes then share the weights, and without checksums
  /// they stay unread until a call needs them. The file must not be written to while it is in use.
  bool map_file;
  /// For host functions of this module's own. Loading asks it once for each name that the module
  /// calls. It and the functions that it gives get `host_context`.
  tegula_host_finder find_host_function;
  void *host_context;
  /// For a module of several processes: the address of an `MPI_Comm`, which is not needed after
  /// loading. By default, all processes that the launcher started.
  const void *communicator;
  /// If all processes set it, each may have a module of its own, whose exchanges fit the others'.
  bool is_own_module;
} tegula_module_options;

/// The module does not need the file afterwards, unless `map_file` is set. `options` may be NULL.
TEGULA_API tegula_status tegula_module_load_file(const char *path,
                                                 const tegula_module_options *options,
                                                 tegula_module **module);

/// `data` must outlive the module and its sessions. It is used in place if it is 64-byte aligned,
/// and copied if not. `options` may be NULL.
TEGULA_API tegula_status tegula_module_load_memory(const void *data, size_t size_bytes,
                                                   const tegula_module_options *options,
                                                   tegula_module **module);

/// The module's sessions stay usable. Takes NULL.
TEGULA_API void tegula_module_destroy(tegula_module *module);

/// An argument or a result in a signature.
typedef struct tegula_parameter {
  /// Empty if the program gives it none.
  const char *name;
  int32_t element_type;
  int32_t rank;
  const int64_t *shape;
} tegula_parameter;

typedef struct tegula_signature {
  const char *name;
  size_t argument_count;
  const tegula_parameter *arguments;
  size_t result_count;
  const tegula_parameter *results;
} tegula_signature;

/// Functions are numbered from 0.
TEGULA_API size_t tegula_module_function_count(const tegula_module *module);

/// A NULL `name` asks for the default function: the only one, or else "main".
TEGULA_API tegula_status tegula_module_find_function(const tegula_module *module, const char *name,
                                                     size_t *function);

/// Valid as long as `module`. NULL if there is no such function.
TEGULA_API const tegula_signature *tegula_module_signature(const tegula_module *module,
                                                           size_t function);

/// The argument that is donated to a result, or -1. See `tegula_session_call`.
TEGULA_API int32_t tegula_module_result_donor(const tegula_module *module, size_t function,
                                              size_t result);

/// Whether only the model asks for that donation, as with JAX's `donate_argnums`, and no
/// `--donate`. A binding then leaves alone the arrays that the model's framework would.
TEGULA_API bool tegula_module_is_donated_by_model(const tegula_module *module, size_t function,
                                                  size_t result);

/// The bytes that a call of the function needs for transients of fixed sizes, or 0 if there is no
/// such function.
TEGULA_API size_t tegula_module_transient_bytes(const tegula_module *module, size_t function);

/// The bytes of the module's file, as they were loaded. Valid as long as `module`.
TEGULA_API const void *tegula_module_content(const tegula_module *module, size_t *size_bytes);

/// The text that was given to `tegula compile --metadata`, or "". Valid as long as `module`.
TEGULA_API const char *tegula_module_metadata(const tegula_module *module);

// Several processes
//
// The processes that run a module together all load it, create each session and make each call, in
// the same order. Each of these fails in all of them or in none, with a message that names a rank.
// Arguments and results are this process's shards.

/// 1 for most modules.
TEGULA_API int32_t tegula_module_process_count(const tegula_module *module);

/// This process's, from 0.
TEGULA_API int32_t tegula_module_rank(const tegula_module *module);

/// Where this process's part of an argument or a result lies in the whole.
typedef struct tegula_shard {
  /// Of the whole. It is one more than the shard's if the shards are stacked on a new first
  /// dimension, as those of replicas are.
  int32_t rank;
  const int64_t *whole_shape;
  /// For each dimension: into how many equal parts it is cut, and which of them this process holds.
  const int64_t *parts;
  const int64_t *place;
} tegula_shard;

/// `parameter` points into one of the module's signatures. NULL if every process has all of it.
/// Valid as long as `module`.
TEGULA_API const tegula_shard *tegula_module_shard(const tegula_module *module,
                                                   const tegula_parameter *parameter);

/// All processes call this with the same `size_bytes` of the host's memory. Each gets those of all
/// in `all`, by rank.
TEGULA_API tegula_status tegula_module_gather(const tegula_module *module, const void *own,
                                              size_t size_bytes, void *all);

// Memory on a GPU
//
// An argument, a destination or the memory from a result allocator may be the host's or that of the
// module's GPU; its address tells which. The host's is copied in each call, and the GPU's is used
// in place. With CUDA, any memory of the device's primary context will do, and a call waits for the
// work that the default stream has been given.

/// Where the module keeps its tensors: "cpu", or such as "cuda:0". Valid as long as `module`.
TEGULA_API const char *tegula_module_device(const tegula_module *module);

typedef struct tegula_device_memory tegula_device_memory;

/// On the module's GPU, and of undefined content. It may outlive the module.
TEGULA_API tegula_status tegula_device_memory_create(const tegula_module *module, size_t size_bytes,
                                                     tegula_device_memory **memory);

/// New memory on the same GPU, with the same size and content.
TEGULA_API tegula_status tegula_device_memory_clone(const tegula_device_memory *memory,
                                                    tegula_device_memory **clone);

/// Takes NULL.
TEGULA_API void tegula_device_memory_destroy(tegula_device_memory *memory);

/// For a tensor or a buffer. The host cannot read or write there.
TEGULA_API void *tegula_device_memory_address(const tegula_device_memory *memory);

/// These copy to and from the host's memory, and return when they are done.
TEGULA_API tegula_status tegula_device_memory_read(const tegula_device_memory *memory,
                                                   size_t offset, void *to, size_t size_bytes);
TEGULA_API tegula_status tegula_device_memory_write(tegula_device_memory *memory, size_t offset,
                                                    const void *from, size_t size_bytes);

// Sessions

typedef struct tegula_session tegula_session;

/// Zero this and set `struct_size`; zero is the default of every option.
typedef struct tegula_session_options {
  size_t struct_size;
  /// How many threads run a call's kernels, the calling one included. By default, one for each of
  /// `cpus`, or else for each core that the process may use.
  size_t thread_count;
  /// The CPUs to pin threads to, in turn. The first is the calling thread's, which is left for the
  /// caller to pin.
  const int32_t *cpus;
  size_t cpu_count;
} tegula_session_options;

/// `options` may be NULL.
TEGULA_API tegula_status tegula_session_create(const tegula_module *module,
                                               const tegula_session_options *options,
                                               tegula_session **session);

/// Takes NULL.
TEGULA_API void tegula_session_destroy(tegula_session *session);

/// Gives memory for result number `result`, aligned to its element type, or NULL to fail the call.
/// It runs on the calling thread, at most once for each result of a call. The memory stays the
/// caller's, also if the call then fails.
typedef void *(*tegula_result_allocator)(void *context, size_t result, size_t size_bytes);

/// From now on, a result with no destination goes to memory from `allocator`, and not to the
/// session's. This is how to own a result whose size is not known before the call. NULL undoes it.
TEGULA_API void tegula_session_set_result_allocator(tegula_session *session,
                                                    tegula_result_allocator allocator,
                                                    void *context);

/// The following calls keep their transients of fixed sizes in `memory`, and not in the session's,
/// so sessions that take turns can share it. It is the host's. It is not used if it is too small or
/// not aligned to 64 bytes, nor on a GPU. Not during a call.
TEGULA_API void tegula_session_lend_memory(tegula_session *session, tegula_buffer memory);

/// Makes the random numbers of the following calls depend on `seed` alone. Without it they are
/// independent of those of every other session and process. Not during a call.
TEGULA_API void tegula_session_seed(tegula_session *session, uint64_t seed);

/// Stops the session's running call, which soon returns `TEGULA_CANCELLED` unless it is about to
/// end anyway. Any thread may call this, also in a signal handler, and it does not wait. If no call
/// is running, it returns false and has no effect on later ones.
TEGULA_API bool tegula_session_cancel(tegula_session *session);

/// Runs on the thread that makes a call, in the middle of it. True cancels the call. It may take
/// locks, allocate and use other sessions, and it must return.
typedef bool (*tegula_interrupt_handler)(void *context);

/// For a caller who can decide only on the calling thread, as a language's signal handlers do. NULL
/// undoes it. Not during a call.
TEGULA_API void tegula_session_set_interrupt_handler(tegula_session *session,
                                                     tegula_interrupt_handler handler,
                                                     void *context);

/// As `tegula_session_cancel`, but the call only runs its interrupt handler.
TEGULA_API bool tegula_session_interrupt(tegula_session *session);

/// Runs a function to its end, and describes its results in `results`.
///
/// Result `i` is written to `destinations[i]`, which must be large enough and overlap no argument
/// and no other destination. Where `destinations` or that entry's `data` is NULL, it is written to
/// memory of the session's, on the host. That memory and the results' shapes are valid until the
/// session's next call, which may take them as arguments.
///
/// Arguments are only read, but for a donated one in two cases: its memory is the destination of
/// the result that it is donated to, or that result has no destination and the argument is in the
/// session's memory. It is then updated in place, and is undefined after a call that fails.
TEGULA_API tegula_status tegula_session_call(tegula_session *session, size_t function,
                                             const tegula_tensor *arguments, size_t argument_count,
                                             const tegula_buffer *destinations,
                                             tegula_tensor *results, size_t result_count);

/// In the place of a call that this process cannot make: that of the other processes then fails as
/// bad input, with `message`. It returns what theirs does.
TEGULA_API tegula_status tegula_session_refuse(tegula_session *session, const char *message);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size)
