// Ops that compare or shorten sequences of tokens.
#include <algorithm>
#include <numeric>

#include "operators/sequences.h"

namespace oarlock {
namespace {

template <class T>
std::span<const T> tokens_of(In<T> tokens, const Spans& spans, int64_t i) {
  return tokens.span().subspan(spans.firsts[i], spans.lengths[i]);
}

// The rows that pass keep(row, whether it starts its sequence), and how many those are in each sequence.
template <class Keep>
std::pair<Ints, Spans> kept_rows(Spans spans, const Keep& keep) {
  Ints rows;
  for (int64_t i = 0; i < spans.count(); ++i) {
    const int64_t before = std::ssize(rows);
    for (int64_t row = spans.firsts[i]; row < spans.firsts[i] + spans.lengths[i]; ++row) {
      if (keep(row, row == spans.firsts[i])) rows.push_back(row);
    }
    spans.lengths[i] = std::ssize(rows) - before;
  }
  return {std::move(rows), std::move(spans)};
}

// A column with the upper levels of the LoD of `x`.
template <class T>
void write_sequences(Variable& out, In<T> x, const Ints& rows, const Spans& spans) {
  auto levels = std::make_shared<LodLevels>(*x.meta().lod);
  levels->back() = spans.packed_offsets();
  out.dense().reset(Meta{x.meta().dtype, {std::ssize(rows), 1}, x.meta().lod_level, std::move(levels)});
  std::ranges::transform(rows, out.tensor().mutable_data<T>(), [&](int64_t row) { return x[row]; });
}

struct SequenceErase {
  static constexpr auto schema = "sequence_erase(X: T, tokens: ints) -> Out";
  static constexpr OpTraits traits{.host = true};
  static Meta infer(const Meta& x) {
    check_tokens(x, nullptr, "X");
    return {x.dtype, {kUnknown, 1}, std::max(x.lod_level, 1)};
  }
  template <class Device, class T>
  static void run(In<T> x, const Ints& erased, Variable& out) {
    const auto [rows, spans] = kept_rows(Spans::of(x.meta()), [&](int64_t row, bool /*starts*/) {
      return std::ranges::find(erased, x[row]) == erased.end();
    });
    write_sequences(out, x, rows, spans);
  }
};
OARLOCK_REGISTER_OP(SequenceErase, int32_t, int64_t);

// Drops repeats, and then blanks.
struct CtcAlign {
  static constexpr auto schema =
      "ctc_align(Input: T, InputLength: any?, blank: int = 0, merge_repeated: bool = true, padding_value: int = 0) -> "
      "Output, OutputLength";
  static constexpr OpTraits traits{.host = true};
  static std::array<Meta, 2> infer(const Meta& x, const Meta* lengths) {
    const Meta counts{x.dtype, {check_tokens(x, lengths, "Input"), 1}};
    return {lengths != nullptr ? x.without_lod() : SequenceErase::infer(x), counts};
  }
  template <class Device, class T>
  static void run(Cpu& cpu, In<T> x, const Variable* lengths, int64_t blank, bool merges, int64_t padding,
                  Variable& result, Out<T> counts) {
    const auto [rows, spans] = kept_rows(spans_of(cpu, x.meta(), lengths), [&](int64_t row, bool starts) {
      return x[row] != blank && (starts || !merges || x[row] != x[row - 1]);
    });
    for (int64_t i = 0; i < spans.count(); ++i) counts[i] = static_cast<T>(spans.lengths[i]);
    if (lengths == nullptr) return write_sequences(result, x, rows, spans);
    const Out<T> out(result.tensor());
    std::ranges::fill(out.span(), static_cast<T>(padding));
    const Ints places = spans.rows();
    for (size_t k = 0; k < rows.size(); ++k) out[places[k]] = x[rows[k]];
  }
};
OARLOCK_REGISTER_OP(CtcAlign, int32_t, int64_t);

int64_t levenshtein(std::span<const int64_t> a, std::span<const int64_t> b, Ints& costs) {
  costs.resize(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const int64_t token : a) {
    int64_t diagonal = costs[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const int64_t least = std::min({costs[j] + 1, costs[j + 1] + 1, diagonal + static_cast<int64_t>(token != b[j])});
      diagonal = std::exchange(costs[j + 1], least);
    }
  }
  return costs.back();
}

struct EditDistance {
  static constexpr auto schema =
      "edit_distance(Hyps: int64, Refs: int64, HypsLength: any?, RefsLength: any?, normalized: bool = false) -> Out, "
      "SequenceNum";
  static constexpr OpTraits traits{.host = true};
  static std::array<Meta, 2> infer(const Meta& guesses, const Meta& truths, const Meta* guess_lengths,
                                   const Meta* truth_lengths) {
    const int64_t count = check_tokens(guesses, guess_lengths, "Hyps");
    const int64_t other = check_tokens(truths, truth_lengths, "Refs");
    require(compatible(count, other), "Hyps has {} sequences, but Refs has {}", count, other);
    return {Meta{DType::kFloat32, {count, 1}}, Meta{DType::kInt64, {1}}};
  }
  template <class Device, class T>
  static void run(Cpu& cpu, In<int64_t> guesses, In<int64_t> truths, const Variable* guess_lengths,
                  const Variable* truth_lengths, bool normalized, Out<T> out, Out<int64_t> count) {
    const Spans guessed = spans_of(cpu, guesses.meta(), guess_lengths);
    const Spans true_spans = spans_of(cpu, truths.meta(), truth_lengths);
    Ints costs;
    count[0] = guessed.count();
    for (int64_t i = 0; i < guessed.count(); ++i) {
      require(!normalized || true_spans.lengths[i] > 0,
              "sequence {} of Refs is empty, so its distance cannot be normalized", i);
      const int64_t edits = levenshtein(tokens_of(guesses, guessed, i), tokens_of(truths, true_spans, i), costs);
      out[i] = static_cast<T>(edits) / static_cast<T>(normalized ? true_spans.lengths[i] : 1);
    }
  }
};
OARLOCK_REGISTER_OP(EditDistance, float);

// A tag is its chunk's type times the number of roles, plus its role. The one after those is for no chunk.
class ChunkScheme {
 public:
  struct Chunk {
    int64_t first;
    int64_t last;
    int64_t type;
    auto operator<=>(const Chunk&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  ChunkScheme(const std::string& name, int64_t types) : types_(types) {
    require(name == "IOB" || name == "IOE" || name == "IOBES" || name == "plain",
            "the chunk scheme '{}' is none of IOB, IOE, IOBES and plain", name);
    require(types > 0 && types < (int64_t{1} << 31), "there cannot be {} chunk types", types);
    roles_ = name == "IOB" ? "BI" : name == "IOE" ? "IE" : name == "IOBES" ? "BIES" : "I";
  }

  std::vector<Chunk> chunks(std::span<const int64_t> tags, const Ints& excluded) const {
    std::vector<Chunk> found;
    const int64_t roles = std::ssize(roles_);
    bool open = false;
    for (int64_t i = 0; i < std::ssize(tags); ++i) {
      require(tags[i] >= 0 && tags[i] <= types_ * roles, "the tag {} is outside [0, {}]", tags[i], types_ * roles);
      const int64_t type = tags[i] / roles;
      const char role = roles_[tags[i] % roles];
      const bool counts = type != types_ && std::ranges::find(excluded, type) == excluded.end();
      if (open && type == found.back().type && role != 'B' && role != 'S') {
        found.back().last = i;
      } else if (counts) {
        found.push_back({i, i, type});
      }
      open = counts && role != 'E' && role != 'S';
    }
    return found;
  }

 private:
  int64_t types_;
  std::string_view roles_;  // Begin, inside, end and single.
};

struct ChunkEval {
  static constexpr auto schema =
      R"(chunk_eval(Inference: int64, Label: int64, SeqLength: any?, chunk_scheme: string = "IOB", num_chunk_types: int, )"
      "excluded_chunk_types: ints = []) -> Precision, Recall, F1-Score, NumInferChunks, NumLabelChunks, "
      "NumCorrectChunks";
  static constexpr OpTraits traits{.host = true};
  static std::array<Meta, 6> infer(const Meta& guesses, const Meta& labels, const Meta* lengths,
                                   const std::string& scheme, int64_t types) {
    const ChunkScheme checked(scheme, types);
    check_tokens(labels, lengths, "Label");
    require(compatible(guesses.count(), labels.count()), "Inference must hold a tag for each of Label");
    require(lengths != nullptr || !guesses.lod || !labels.lod || guesses.lod->back() == labels.lod->back(),
            "the sequences of Inference and Label differ in length");
    const Meta share{DType::kFloat32, {1}};
    const Meta count{DType::kInt64, {1}};
    return {share, share, share, count, count, count};
  }
  template <class Device, class T>
  static void run(Cpu& cpu, In<int64_t> guesses, In<int64_t> labels, const Variable* lengths, const std::string& name,
                  int64_t types, const Ints& excluded, Out<T> precision, Out<T> recall, Out<T> f1, Out<int64_t> guessed,
                  Out<int64_t> labelled, Out<int64_t> correct) {
    const ChunkScheme scheme(name, types);
    const Spans spans = spans_of(cpu, labels.meta(), lengths);
    guessed[0] = labelled[0] = correct[0] = 0;
    for (int64_t i = 0; i < spans.count(); ++i) {
      const auto found = scheme.chunks(tokens_of(guesses, spans, i), excluded);
      const auto wanted = scheme.chunks(tokens_of(labels, spans, i), excluded);
      guessed[0] += std::ssize(found);
      labelled[0] += std::ssize(wanted);
      for (const auto& chunk : found) correct[0] += std::binary_search(wanted.begin(), wanted.end(), chunk) ? 1 : 0;
    }
    const auto share = [&](int64_t of) {
      return correct[0] == 0 ? 0 : static_cast<T>(correct[0]) / static_cast<T>(of);
    };
    precision[0] = share(guessed[0]);
    recall[0] = share(labelled[0]);
    f1[0] = 2 * share(guessed[0] + labelled[0]);
  }
};
OARLOCK_REGISTER_OP(ChunkEval, float);

}  // namespace
}  // namespace oarlock
