#include "compiler/backend/cpu/linker.h"

#include "compiler/ir/dialect/diagnostics.h"
#include "runtime/base/descriptor.h"

#include <lld/Common/Driver.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Support/Errno.h>
#include <llvm/Support/FileSystem.h>

#include <array>
#include <fcntl.h>
#include <sys/mman.h>
#include <thread>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

using namespace mlir;

namespace tegula {
namespace {

constexpr StringLiteral kImageSection = ".image";
constexpr StringLiteral kScript = R"(
SECTIONS {
  .image 0 : { *(.text .text.*) *(.rodata .rodata.*) }
  /DISCARD/ : { *(.dynamic .dynsym .dynstr .hash .gnu.hash .comment .note.*) }
}
)";

std::string pathOf(int descriptor) {
  return "/proc/self/fd/" + std::to_string(descriptor);
}

/// Bytes in memory under a path, since lld reads only files.
class MemoryFile {
public:
  explicit MemoryFile(StringRef bytes) : descriptor_(memfd_create("tegula", MFD_CLOEXEC)) {
    if (!descriptor_.isOpen() || !descriptor_.write(runtime::bytesOf(bytes)))
      error_ = llvm::errnoAsErrorCode();
  }

  std::error_code error() const { return error_; }
  std::string path() const { return pathOf(descriptor_.number()); }

private:
  runtime::Descriptor descriptor_;
  std::error_code error_;
};

/// Collects what is written to a path. It is a pipe, since lld would replace a file by another.
class Collector {
public:
  Collector() {
    if (pipe2(ends_.data(), O_CLOEXEC) != 0) {
      error_ = llvm::errnoAsErrorCode();
      return;
    }
    reader_ = std::thread([this] {
      llvm::consumeError(llvm::sys::fs::readNativeFileToEOF(ends_[0], bytes_));
      close(ends_[0]);
    });
  }
  Collector(const Collector &) = delete;
  Collector &operator=(const Collector &) = delete;
  ~Collector() { finish(); }

  std::error_code error() const { return error_; }
  std::string path() const { return pathOf(ends_[1]); }

  StringRef finish() {
    if (reader_.joinable()) {
      close(ends_[1]);
      reader_.join();
    }
    return bytes_;
  }

private:
  std::array<int, 2> ends_ = {-1, -1};
  std::error_code error_;
  SmallString<0> bytes_;
  std::thread reader_;
};

/// One archive takes one file descriptor, however many kernels there are.
std::unique_ptr<llvm::MemoryBuffer> archiveOf(ArrayRef<std::string> objects) {
  std::vector<llvm::NewArchiveMember> members;
  for (const std::string &object : objects)
    members.emplace_back(llvm::MemoryBufferRef(object, "kernel.o"));
  return llvm::cantFail(llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NoSymtab,
                                                   llvm::object::Archive::K_GNU,
                                                   /*Deterministic=*/true, /*Thin=*/false));
}

FailureOr<std::string> runLinker(ArrayRef<std::string> objects, const Target &target,
                                 Location location) {
  MemoryFile archive(archiveOf(objects)->getBuffer());
  MemoryFile script(kScript);
  Collector linked;
  for (std::error_code error : {archive.error(), script.error(), linked.error()})
    if (error)
      return resourceFailure(location) << "cannot hand kernels to the linker: " << error.message();

  std::vector<std::string> tokens = {"ld.lld", "--pie", "--no-dynamic-linker", "--entry=0"};
  tokens.insert(tokens.end(), {"--threads=1", "--script", script.path(), "-o", linked.path()});
  tokens.insert(tokens.end(), {"--whole-archive", archive.path()});
  // Many phones have this core, which can miscompute an address that is made at the end of a page.
  if (llvm::Triple(target.triple).isAArch64())
    tokens.emplace_back("--fix-cortex-a53-843419");
  auto arguments =
      llvm::map_to_vector(tokens, [](const std::string &token) { return token.c_str(); });

  std::string complaints;
  llvm::raw_string_ostream messages(complaints);
  if (lld::lldMain(arguments, messages, messages, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    return emitError(location) << "the kernels do not link:\n" << complaints;
  return linked.finish().str();
}

FailureOr<Image> extractImage(StringRef linked, Location location) {
  auto file = llvm::cantFail(llvm::object::ELF64LEObjectFile::create({linked, "image"}));

  Image image;
  for (llvm::object::ELFSectionRef section : file.sections()) {
    StringRef name = llvm::cantFail(section.getName());
    if (name == kImageSection)
      image.bytes = llvm::cantFail(section.getContents());
    else if ((section.getFlags() & llvm::ELF::SHF_ALLOC) != 0 && section.getSize() != 0)
      return emitError(location) << "the kernels need a section that no image holds: " << name;
  }

  for (llvm::object::ELFSymbolRef symbol : file.symbols())
    if (symbol.getELFType() == llvm::ELF::STT_FUNC)
      image.entries[llvm::cantFail(symbol.getName())].offset = llvm::cantFail(symbol.getAddress());
  return image;
}

} // namespace

FailureOr<Image> linkImage(ArrayRef<std::string> objects, const Target &target, Location location) {
  if (objects.empty())
    return Image();

  FailureOr<std::string> linked = runLinker(objects, target, location);
  if (failed(linked))
    return failure();
  return extractImage(*linked, location);
}

} // namespace tegula
