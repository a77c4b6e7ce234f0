// The few functions of MPI that Tegula calls, in whichever library is there.
//
// MPI has three binary interfaces: MPICH's, which Intel's and Cray's share; Open MPI's; and the one
// that MPI 5 made standard. The functions are the same in all. Handles are 32-bit numbers in the
// first and pointers in the others, and the constants differ. On a little-endian machine, a handle
// of either kind can be kept in, and passed as, an integer as wide as a pointer.
#pragma once

#include "runtime/base/status.h"
#include "runtime/processes/job.h"

#include <array>

namespace tegula::runtime {

/// The environment variable that names a library.
constexpr const char *kMpiLibraryVariable = "TEGULA_MPI_LIBRARY";

// clang-format off
/// The member, the symbol and the parameters. All return an error code.
#define TEGULA_MPI_FUNCTIONS(X)                                                                    \
  X(initialized, MPI_Initialized, int *)                                                           \
  X(finalized, MPI_Finalized, int *)                                                               \
  X(initThread, MPI_Init_thread, int *, char ***, int, int *)                                      \
  X(queryThread, MPI_Query_thread, int *)                                                          \
  X(isThreadMain, MPI_Is_thread_main, int *)                                                       \
  X(finalize, MPI_Finalize, void)                                                                  \
  X(abort, MPI_Abort, Handle, int)                                                                 \
  X(version, MPI_Get_version, int *, int *)                                                        \
  X(errorString, MPI_Error_string, int, char *, int *)                                             \
  X(rank, MPI_Comm_rank, Handle, int *)                                                            \
  X(size, MPI_Comm_size, Handle, int *)                                                            \
  X(isInter, MPI_Comm_test_inter, Handle, int *)                                                   \
  X(duplicate, MPI_Comm_idup, Handle, Handle *, Handle *)                                          \
  X(freeCommunicator, MPI_Comm_free, Handle *)                                                     \
  X(setErrorHandler, MPI_Comm_set_errhandler, Handle, Handle)                                      \
  X(createKey, MPI_Comm_create_keyval, Copier, Deleter, int *, void *)                             \
  X(setAttribute, MPI_Comm_set_attr, Handle, int, void *)                                          \
  X(startSend, MPI_Isend, const void *, int, Handle, int, int, Handle, Handle *)                   \
  X(startReceive, MPI_Irecv, void *, int, Handle, int, int, Handle, Handle *)                      \
  X(receive, MPI_Recv, void *, int, Handle, int, int, Handle, Envelope *)                          \
  X(probe, MPI_Iprobe, int, int, Handle, int *, Envelope *)                                        \
  X(test, MPI_Test, Handle *, int *, Envelope *)                                                   \
  X(freeRequest, MPI_Request_free, Handle *)                                                       \
  X(count, MPI_Get_count, const Envelope *, Handle, int *)
// clang-format on

struct MpiLibrary {
  using Handle = uintptr_t;
  using Copier = int (*)(Handle communicator, int key, void *context, void *value, void *copy,
                         int *isCopied);
  using Deleter = int (*)(Handle communicator, int key, void *value, void *context);
  /// Room for any `MPI_Status`.
  struct alignas(8) Envelope {
    std::array<int, 8> words = {};
  };

  /// What differs between the interfaces.
  struct Abi {
    size_t handleBytes;
    Handle world;
    Handle self;
    Handle noCommunicator;
    Handle byte;
    Handle errorsReturn;
    int anySource;
    int anyTag;
    int threadSerialized;
    int threadMultiple;
    /// Among an envelope's words. The tag follows it.
    size_t sourceWord;
  };

  /// Whether the process has one already.
  static bool isLoaded();
  /// That one, or else the one that the environment names, or else one that suits the job.
  static Result<MpiLibrary> load(const Job &job);

  [[nodiscard]] int sourceOf(const Envelope &envelope) const {
    return envelope.words[abi.sourceWord];
  }
  [[nodiscard]] int tagOf(const Envelope &envelope) const {
    return envelope.words[abi.sourceWord + 1];
  }
  [[nodiscard]] size_t bytesOf(const Envelope &envelope) const;

  [[nodiscard]] Status check(int code, std::string_view action) const;

  /// Its file, for messages.
  std::string path;
  Abi abi = {};
  /// In `MPI_Finalize` of MPICH before 4.2 over TCP, a process needs an answer from each other, and
  /// stops answering once it has them. So one that gave its answer before its own `MPI_Finalize`
  /// waits for ever (pmodels/mpich, pull request 6596).
  bool mayHangAtEnd = false;
#define TEGULA_DECLARE(member, symbol, ...) int (*member)(__VA_ARGS__) = nullptr;
  TEGULA_MPI_FUNCTIONS(TEGULA_DECLARE)
#undef TEGULA_DECLARE
};

} // namespace tegula::runtime
