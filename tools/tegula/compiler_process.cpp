#include "tools/tegula/compiler_process.h"

#include "runtime/base/descriptor.h"

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace tegula::tool {
namespace {

using namespace runtime;
namespace fs = std::filesystem;

/// As a shell reports a command that it could not start.
constexpr int kCannotStart = 127;

/// What the child gets in place of this process's own, where a descriptor is open.
struct Streams {
  Descriptor input;
  Descriptor output;
};

Result<std::string> findCompiler() {
  std::error_code error;
  fs::path folder = fs::read_symlink("/proc/self/exe", error).parent_path();
  if (error)
    return resourceFailure("cannot find the compiler: /proc/self/exe: ", error.message());

  // IREE's commands are in a folder of their own, one below.
  std::string path = folder / "tegula-compile";
  if (folder.filename() == "iree" && access(path.c_str(), X_OK) != 0)
    path = folder.parent_path() / "tegula-compile";
  if (access(path.c_str(), X_OK) != 0)
    return resourceFailure("the compiler is not installed: expected it at ", path);
  return path;
}

[[noreturn]] void becomeCompiler(char *const *arguments, const Streams &streams, pid_t parent) {
  // The parent may have died before the request was made.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent)
    _exit(kCannotStart);

  if (streams.input.isOpen())
    dup2(streams.input.number(), STDIN_FILENO);
  if (streams.output.isOpen())
    dup2(streams.output.number(), STDOUT_FILENO);
  execv(arguments[0], arguments);
  _exit(kCannotStart);
}

Status statusOfSignal(int number) {
  // Somebody asked for the compile to stop, so this process ends the same way.
  if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT)
    raise(number);

  if (number == SIGKILL)
    return resourceFailure("the compiler was killed, most likely for lack of memory");
  if (number == SIGXCPU || number == SIGXFSZ || number == SIGPIPE)
    return resourceFailure("the compiler was stopped: ", strsignal(number));
  return internalError("the compiler crashed: ", strsignal(number));
}

Status statusOfExit(int code) {
  if (code == 0)
    return {};
  if (code <= static_cast<int>(StatusCode::InternalError))
    return {static_cast<StatusCode>(code), ""};
  if (code == kCannotStart)
    return resourceFailure("the compiler could not be started");
  return internalError("the compiler ended with exit code ", code);
}

Status startAndWait(std::span<const std::string> tokens, const Streams &streams) {
  TEGULA_ASSIGN(std::string compiler, findCompiler());
  std::vector<char *> arguments = {compiler.data()};
  for (const std::string &token : tokens)
    arguments.push_back(const_cast<char *>(token.c_str()));
  arguments.push_back(nullptr);

  // If this was inherited as ignored, the child's exit status would be thrown away.
  std::signal(SIGCHLD, SIG_DFL);
  pid_t parent = getpid();
  pid_t child = fork();
  if (child < 0)
    return systemError(errno, "cannot start the compiler");
  if (child == 0)
    becomeCompiler(arguments.data(), streams, parent);

  int ending = 0;
  while (waitpid(child, &ending, 0) < 0)
    if (errno != EINTR)
      return systemError(errno, "cannot wait for the compiler");
  return WIFSIGNALED(ending) ? statusOfSignal(WTERMSIG(ending)) : statusOfExit(WEXITSTATUS(ending));
}

Result<Descriptor> fileInMemory(Bytes content) {
  Descriptor file(memfd_create("tegula", MFD_CLOEXEC));
  if (!file.isOpen() || !file.write(content) || lseek(file.number(), 0, SEEK_SET) != 0)
    return systemError(errno, "cannot make a file in memory");
  return file;
}

} // namespace

Status runCompiler(std::span<const std::string> tokens) {
  return startAndWait(tokens, {});
}

Result<InputFile> compileModel(const std::string &path, Bytes content, const std::string &target,
                               std::span<const std::string> parameterFiles) {
  Streams streams;
  TEGULA_ASSIGN(streams.output, fileInMemory({}));

  // A pipe has been used up, so what came from it is passed on. A file keeps its name, for
  // messages.
  std::error_code ignored;
  bool isFile = path != "-" && fs::is_regular_file(path, ignored);
  if (!isFile) {
    TEGULA_ASSIGN(streams.input, fileInMemory(content));
  }

  std::vector<std::string> tokens = {"compile", "--target=" + target, "-o", "-"};
  for (const std::string &file : parameterFiles)
    tokens.push_back("--parameters=" + file);
  if (!parameterFiles.empty())
    tokens.emplace_back("--external-parameters");
  tokens.insert(tokens.end(), {"--", isFile ? path : "-"});
  TEGULA_TRY(startAndWait(tokens, streams));
  return InputFile::read(streams.output.number(), "the compiled module");
}

} // namespace tegula::tool
