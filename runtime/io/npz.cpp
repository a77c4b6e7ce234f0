#include "runtime/io/npz.h"

#include "runtime/io/byte_reader.h"

#include <algorithm>

#define ZLIB_CONST
#include <zlib.h>

namespace tegula::runtime {
namespace {

constexpr std::string_view kMemberMark = "PK\x03\x04";
constexpr std::string_view kDirectoryMark = "PK\x01\x02";
constexpr std::string_view kEndMark = "PK\x05\x06";
constexpr std::string_view kWideEndMark = "PK\x06\x06";
constexpr std::string_view kWideLocatorMark = "PK\x06\x07";
constexpr std::string_view kSuffix = ".npy";

constexpr size_t kEndBytes = 22;
constexpr size_t kWideLocatorBytes = 20;
constexpr uint16_t kWideField = 1;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;

/// No .npy header of a rank within the limit comes near it.
constexpr uint64_t kLongestHeaderBytes = uint64_t{1} << 16;

struct Member {
  std::string name;
  uint16_t method = 0;
  uint32_t checksum = 0;
  uint64_t sizeBytes = 0;
  Bytes stored;
};

struct Directory {
  uint64_t count = 0;
  uint64_t offset = 0;
};

bool accept(ByteReader &reader, std::string_view mark) {
  return textOf(reader.take(mark.size())) == mark;
}

Result<Directory> findDirectory(Bytes file) {
  // Only a comment, of a 16-bit length, follows the last record.
  size_t tail = file.size() - std::min(file.size(), kEndBytes + UINT16_MAX);
  size_t end = textOf(file.subspan(tail)).rfind(kEndMark);
  if (end == std::string_view::npos || tail + end + kEndBytes > file.size())
    return badInput("it is cut short: the directory of the archive is missing");
  end += tail;

  ByteReader locator(file, end - kWideLocatorBytes);
  if (accept(locator, kWideLocatorMark)) {
    locator.take(4); // The disk.
    ByteReader wide(file, locator.read<uint64_t>());
    if (!accept(wide, kWideEndMark))
      return badInput("its ZIP64 record is damaged");
    wide.take(28); // The record's size, versions, disks and the count on this disk.
    auto count = wide.read<uint64_t>();
    wide.take(8); // The directory's size.
    return Directory{count, wide.read<uint64_t>()};
  }

  ByteReader narrow(file, end + kEndMark.size());
  narrow.take(6); // Disks, and the count on this disk.
  auto count = narrow.read<uint16_t>();
  narrow.take(4); // The directory's size.
  return Directory{count, narrow.read<uint32_t>()};
}

void widenFields(Bytes extras, std::initializer_list<uint64_t *> fields) {
  for (ByteReader reader(extras); !reader.rest().empty();) {
    auto kind = reader.read<uint16_t>();
    ByteReader values(reader.take(reader.read<uint16_t>()));
    for (uint64_t *field : fields)
      if (kind == kWideField && *field == UINT32_MAX)
        *field = values.read<uint64_t>();
  }
}

Result<Member> readMember(ByteReader &directory, Bytes file) {
  Member member;
  bool isMarked = accept(directory, kDirectoryMark);
  directory.take(6); // Versions and flags.
  member.method = directory.read<uint16_t>();
  directory.take(4); // The time.
  member.checksum = directory.read<uint32_t>();
  uint64_t storedBytes = directory.read<uint32_t>();
  member.sizeBytes = directory.read<uint32_t>();
  auto nameBytes = directory.read<uint16_t>();
  auto extraBytes = directory.read<uint16_t>();
  auto commentBytes = directory.read<uint16_t>();
  directory.take(8); // The disk and attributes.
  uint64_t offset = directory.read<uint32_t>();
  member.name = textOf(directory.take(nameBytes));
  widenFields(directory.take(extraBytes), {&member.sizeBytes, &storedBytes, &offset});
  directory.take(commentBytes);
  if (!isMarked || directory.isCutShort())
    return badInput("the directory of the archive is damaged");

  ByteReader local(file, offset);
  isMarked = accept(local, kMemberMark);
  local.take(22); // What the directory has said already.
  nameBytes = local.read<uint16_t>();
  extraBytes = local.read<uint16_t>();
  bool isNamed = textOf(local.take(nameBytes)) == member.name;
  local.take(extraBytes);
  member.stored = local.take(storedBytes);
  if (!isMarked || !isNamed || local.isCutShort())
    return badInput("member ", member.name, " of the archive is damaged");
  return member;
}

/// Reads a member from its start to its end, with a piece of the archive in memory at once.
class MemberReader {
public:
  MemberReader(const Member &member, const InputFile &archive)
      : member_(member), archive_(archive), rest_(member.stored) {}
  MemberReader(const MemberReader &) = delete;
  MemberReader &operator=(const MemberReader &) = delete;
  ~MemberReader() { inflateEnd(&stream_); }

  /// Skips what lies before `offset`.
  Status read(uint64_t offset, std::span<std::byte> bytes) {
    while (position_ < offset) {
      skipped_.resize(std::min(offset - position_, kSkippedBytes));
      TEGULA_TRY(readPiece(skipped_));
    }
    for (size_t start = 0; start < bytes.size(); start += kPieceBytes)
      TEGULA_TRY(readPiece(bytes.subspan(start, std::min(kPieceBytes, bytes.size() - start))));
    return {};
  }

  /// The checksum is of the whole member, so all of it is read.
  Status finish() {
    TEGULA_TRY(read(member_.sizeBytes, {}));
    archive_.dropPages();
    return checksum_ == member_.checksum ? Status() : badInput("it fails its checksum");
  }

private:
  /// Guesses.
  static constexpr size_t kPieceBytes = 2 * kHugePageBytes;
  static constexpr uint64_t kSkippedBytes = uint64_t{64} << 10;

  Status readPiece(std::span<std::byte> piece) {
    if (member_.method == kDeflated) {
      TEGULA_TRY(inflatePiece(piece));
    } else if (piece.size() <= rest_.size()) {
      std::ranges::copy(rest_.first(piece.size()), piece.data());
      rest_ = rest_.subspan(piece.size());
    } else {
      return badInput("it is cut short");
    }
    checksum_ = crc32_z(checksum_, reinterpret_cast<const Bytef *>(piece.data()), piece.size());
    if (position_ % kPieceBytes + piece.size() >= kPieceBytes)
      archive_.dropPages();
    position_ += piece.size();
    return {};
  }

  Status inflatePiece(std::span<std::byte> piece) {
    if (position_ == 0 && inflateInit2(&stream_, -MAX_WBITS) != Z_OK)
      return resourceFailure("out of memory: cannot start to decompress");

    // zlib counts what it is given in 32 bits.
    stream_.next_out = reinterpret_cast<Bytef *>(piece.data());
    stream_.avail_out = piece.size();
    for (int state = Z_OK; state == Z_OK && stream_.avail_out != 0;) {
      stream_.next_in = reinterpret_cast<const Bytef *>(rest_.data());
      stream_.avail_in = std::min<uint64_t>(rest_.size(), UINT32_MAX);
      state = inflate(&stream_, Z_NO_FLUSH);
      rest_ = member_.stored.subspan(stream_.total_in);
    }
    return stream_.avail_out == 0 ? Status() : badInput("its compressed data is damaged");
  }

  const Member &member_;
  const InputFile &archive_;
  Bytes rest_;
  uint64_t position_ = 0;
  uLong checksum_ = 0;
  z_stream stream_{};
  std::vector<std::byte> skipped_;
};

/// The array that a member holds, with no data.
struct Front {
  StoredArray array;
  uint64_t headerBytes = 0;
};

Result<Front> frontOf(const Member &member, ElementType wanted, const InputFile &archive) {
  if (member.method != kStored && member.method != kDeflated)
    return badInput("its compression method ", member.method, " is not supported");

  std::vector<std::byte> inflated;
  if (member.method == kDeflated) {
    inflated.resize(std::min(member.sizeBytes, kLongestHeaderBytes));
    TEGULA_TRY(MemberReader(member, archive).read(0, inflated));
  }
  Bytes front = member.method == kDeflated ? inflated : member.stored;
  Bytes rest = front;
  TEGULA_ASSIGN(StoredArray array, readNpyHeader(rest, wanted));

  uint64_t headerBytes = front.size() - rest.size();
  TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(array.type.element, array.type.shape));
  if (headerBytes + sizeBytes != member.sizeBytes)
    return badInput("expected a member of ", counted(headerBytes + sizeBytes, "byte"), " for ",
                    toString(array.type), ", found ", member.sizeBytes);
  return Front{array, headerBytes};
}

Result<Tensor> loadWhole(const Member &member, ElementType wanted, const SharedFile &archive) {
  Bytes content = member.stored;
  if (member.method == kDeflated) {
    TEGULA_ASSIGN(Memory memory, Memory::allocate(member.sizeBytes));
    MemberReader reader(member, *archive);
    TEGULA_TRY(reader.read(0, memory.bytes()));
    TEGULA_TRY(reader.finish());
    content = memory.bytes();
    TEGULA_ASSIGN(StoredArray array, readNpy(content, wanted));
    return Tensor::fromStored(
        array, std::make_shared<const InputFile>(InputFile::holding(std::move(memory))));
  }

  if (crc32_z(0, reinterpret_cast<const Bytef *>(content.data()), content.size()) !=
      member.checksum)
    return badInput("it fails its checksum");
  TEGULA_ASSIGN(StoredArray array, readNpy(content, wanted));
  return Tensor::fromStored(array, archive);
}

Result<Tensor> loadPart(const Member &member, ElementType wanted, const InputFile &archive,
                        Shard shard) {
  TEGULA_ASSIGN(Front front, frontOf(member, wanted, archive));
  MemberReader reader(member, archive);
  auto readRun = [&](uint64_t offset, std::span<std::byte> run) {
    return reader.read(front.headerBytes + offset, run);
  };
  TEGULA_ASSIGN(Tensor tensor, readShard(front.array, shard, readRun));
  TEGULA_TRY(reader.finish());
  return tensor;
}

StoredParameter parameterOf(const Member &member, const SharedFile &file) {
  auto typeAs = [=](ElementType wanted) -> Result<TensorType> {
    TEGULA_ASSIGN(Front front, frontOf(member, wanted, *file));
    file->dropPages();
    return front.array.type;
  };
  auto loadAs = [=](ElementType wanted, std::optional<Shard> shard) {
    return shard ? loadPart(member, wanted, *file, *shard) : loadWhole(member, wanted, file);
  };
  return {member.name.substr(0, member.name.size() - kSuffix.size()), typeAs, loadAs};
}

} // namespace

bool isZip(Bytes content) {
  return textOf(content).starts_with(kMemberMark) || textOf(content).starts_with(kEndMark);
}

Result<StoredParameters> readNpz(const SharedFile &file) {
  TEGULA_ASSIGN(Directory directory, findDirectory(file->bytes()));
  ByteReader reader(file->bytes(), directory.offset);

  StoredParameters parameters;
  for (uint64_t index = 0; index < directory.count; ++index) {
    TEGULA_ASSIGN(Member member, readMember(reader, file->bytes()));
    if (member.name.ends_with(kSuffix))
      parameters.push_back(parameterOf(member, file));
  }
  if (parameters.empty() && directory.count != 0)
    return badInput("expected a .npz file, found a ZIP archive with no arrays, such as the pickle "
                    "of a PyTorch checkpoint");
  file->dropPages();
  return parameters;
}

} // namespace tegula::runtime
