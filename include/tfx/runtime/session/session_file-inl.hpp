#pragma once

#include "tfx/core/checksum.hpp"
#include "tfx/io/atomic_file.hpp"
#include "tfx/io/open.hpp"
#include "tfx/io/parsing/byte_reader.hpp"
#include "tfx/runtime/engine/engine.hpp"
#include "tfx/runtime/engine/sequence_state.hpp"
#include "tfx/runtime/session/session_file.hpp"

namespace tfx::detail {

inline constexpr std::string_view session_magic = "TFXSESSN";
inline constexpr uint64_t session_version = 2;

/// A writer of a session file, which is a list of 8-byte words. A field is its length in bytes, and then those bytes,
/// padded with zeros.
class WordWriter {
 public:
  explicit WordWriter(const std::filesystem::path& path) : file_(path) {}

  void word(uint64_t value) { padded(std::as_bytes(std::span(&value, 1))); }
  void field(std::span<const std::byte> bytes) {
    word(bytes.size());
    padded(bytes);
  }
  void padded(std::span<const std::byte> bytes) {
    constexpr std::array<std::byte, sizeof(uint64_t)> zeros{};
    checksum_.add(bytes);
    file_.write(bytes);
    file_.write(std::span(zeros).first(round_up(bytes.size(), zeros.size()) - bytes.size()));
  }
  void commit() {
    word(checksum_.value());
    file_.commit();
  }

 private:
  AtomicFile file_;
  Checksum checksum_;
};

inline std::span<const std::byte> read_field(ByteReader& reader) {
  const std::string_view bytes = reader.take(reader.read<uint64_t>());
  reader.take(round_up(bytes.size(), sizeof(uint64_t)) - bytes.size());
  return std::as_bytes(std::span(bytes));
}

class SavingArchive final : public Archive {
 public:
  SavingArchive(WordWriter& writer, size_t position) : Archive(false, position), writer_(&writer) {}
  size_t available() const override { return SIZE_MAX; }

 private:
  void transfer(std::span<std::byte> host) override { writer_->field(host); }

  WordWriter* writer_;
};

class RestoringArchive final : public Archive {
 public:
  RestoringArchive(ByteReader& reader, size_t position) : Archive(true, position), reader_(&reader) {}
  size_t available() const override { return reader_->remaining(); }

 private:
  void transfer(std::span<std::byte> host) override {
    const std::span<const std::byte> field = read_field(*reader_);
    require(field.size() == host.size());
    std::ranges::copy(field, host.begin());
  }

  ByteReader* reader_;
};

/// Returns what lies between the signature and the checksum.
inline std::string_view checked_session(std::string_view bytes) {
  ByteReader header(bytes);
  if (!bytes.starts_with(session_magic)) throw Error(ErrorCode::bad_file, "this is not a tfx session file");
  header.take(session_magic.size());
  if (const auto version = header.read<uint64_t>(); version == 0 || version > session_version) {
    throw Error(ErrorCode::unsupported, "the session has format version {}, and this tfx reads 1 to {}", version,
                session_version);
  }
  header.take(header.remaining() - std::min(header.remaining(), sizeof(uint64_t)));
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(bytes).first(header.offset())));
  if (header.read<uint64_t>() != checksum.value() || bytes.size() % sizeof(uint64_t) != 0) {
    throw Error(ErrorCode::bad_file, "the session file is cut or damaged: its checksum is wrong");
  }
  return bytes.substr(session_magic.size(), bytes.size() - session_magic.size() - sizeof(uint64_t));
}

template <class T>
std::vector<T> read_values(ByteReader& reader) {
  const std::span<const std::byte> field = read_field(reader);
  std::vector<T> values(field.size() / sizeof(T));
  std::ranges::copy(field.first(values.size() * sizeof(T)), reinterpret_cast<std::byte*>(values.data()));
  return values;
}

inline void read_prompt(ByteReader& reader, uint64_t version, const ModelInfo& info, SessionFile& session) try {
  session.tokens = read_values<Token>(reader);
  check_tokens(info, 0, session.tokens);
  for (auto left = reader.read<uint64_t>(); left > 0; --left) {
    const auto position = reader.read<uint64_t>();
    const uint64_t columns = version > 1 ? reader.read<uint64_t>() : 0;
    const auto rows = std::make_shared<const std::vector<float>>(read_values<float>(reader));
    session.insets.push_back({position, rows->size() / info.width, rows, columns});
    check_insets(info, session.tokens.size(),
                 std::span(session.insets).last(std::min<size_t>(2, session.insets.size())));
  }
} catch (const Error& error) {
  if (error.code() != ErrorCode::invalid_argument) throw;
  throw Error(ErrorCode::bad_file, "the session is damaged: {}", error.what());
}

TFX_INLINE void SessionFile::save(const std::filesystem::path& path, std::span<const Token> tokens,
                                  std::span<const Inset> insets, const Sequence& sequence,
                                  std::optional<uint64_t> settings) {
  if (is_model_file(path)) {
    throw Error(ErrorCode::invalid_argument, "{} is a model or part of one, so no session is saved there",
                path.native());
  }
  SequenceState& state = state_of(sequence);
  const auto& layers = state.layers();
  const ModelData& model = data_of(state.model);
  WordWriter writer(path);
  writer.padded(std::as_bytes(std::span(session_magic)));
  writer.word(session_version);
  writer.word(model.identity());
  writer.field(std::as_bytes(tokens));
  writer.word(insets.size());
  for (const Inset& inset : insets) {
    writer.word(inset.position);
    writer.word(inset.columns);
    writer.field(std::as_bytes(std::span(*inset.rows).first(inset.count * model.info.width)));
  }
  writer.word(settings.value_or(model.settings));
  const auto remote_fields = state.can_archive() ? state.save_remote_layers() : std::nullopt;
  const size_t position = remote_fields ? sequence.size() : 0;
  writer.word(position);
  if (position > 0) {
    SavingArchive current(writer, position);
    state.save_layers(current);
    writer.padded(*remote_fields);
    // Each rank of a pipeline has snapshots of its own, which a file has no place for.
    const auto snapshots = std::span(state.snapshots).first(model.info.ranks.size() > 1 ? 0 : state.snapshots.size());
    writer.word(snapshots.size());
    for (const SequenceState::Snapshot& snapshot : snapshots) {
      writer.word(snapshot.position);
      SavingArchive earlier(writer, snapshot.position);
      for (size_t i = 0; i < layers.size(); ++i) {
        if (!layers[i]->can_rewind()) layers[i]->archive(*snapshot.states[i]->clone(), earlier);
      }
    }
  }
  writer.commit();
}

TFX_INLINE SessionFile SessionFile::open(const std::filesystem::path& path, const Model& model,
                                         std::optional<uint64_t> settings) {
  return naming(path.native(), [&] {
    const Pages file = Pages::map_file(path);
    ByteReader reader(checked_session(as_text(file)));
    // Format 1 knows its model by samples only. Its state may come from other weights, so only its tokens are taken.
    const auto version = reader.read<uint64_t>();
    const bool sampled = version == 1;
    if (reader.read<uint64_t>() != (sampled ? data_of(model).sampled_identity : data_of(model).identity())) {
      throw Error(ErrorCode::bad_model, "the session was saved with a different model");
    }
    SessionFile session{{}, {}, Sequence(model)};
    read_prompt(reader, version, model.info(), session);
    SequenceState& sequence = state_of(session.sequence);
    const auto& layers = sequence.layers();
    if (sampled || reader.read<uint64_t>() != settings.value_or(data_of(model).settings)) return session;
    try {
      const auto position = reader.read<uint64_t>();
      Archive::require(position > 0 && position <= session.tokens.size());
      RestoringArchive current(reader, position);
      sequence.restore_layers(current);
      if (const ModelInfo& info = model.info(); info.longest_short != SIZE_MAX) {
        sequence.inputs.write(0, session.tokens, session.insets, info.width, info.longest_short);
      }
      if (model.info().ranks.size() > 1) {
        sequence.restore_remote_layers(position, std::as_bytes(std::span(reader.take(reader.remaining()))));
        return session;
      }
      const auto snapshots = reader.read<uint64_t>();
      Archive::require(snapshots <= SequenceState::max_snapshots);
      for (size_t kept = 0; kept < snapshots; ++kept) {
        RestoringArchive earlier(reader, reader.read<uint64_t>());
        Archive::require(earlier.position() <= position &&
                         (kept == 0 || sequence.snapshots.back().position < earlier.position()));
        auto& states = sequence.snapshots.emplace_back(SequenceState::Snapshot{earlier.position(), {}}).states;
        for (const auto& layer : layers) {
          std::unique_ptr<LayerState> state = layer->can_rewind() ? nullptr : layer->make_state();
          if (state) layer->archive(*state, earlier);
          states.push_back(std::move(state));
        }
      }
      Archive::require(reader.remaining() == 0);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::bad_file) throw;
      session.sequence.clear();  // The tokens are enough.
    }
    return session;
  });
}

}  // namespace tfx::detail
