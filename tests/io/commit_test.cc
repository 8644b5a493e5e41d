// Cuts the power, and fails the disk, at every call of a save, an overwrite, a cleanup and a restore.
#include "io/commit.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <utility>

#include "io/checkpoint_root.h"
#include "io/scope_state.h"
#include "io/variable_file.h"
#include "tests/io/simulated_disk.h"

namespace oarlock {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kFolder = "/jobs/run";
constexpr int kNothing = 0;
constexpr int kBroken = -1;

// A model whose every element is its version.
struct Model {
  Names names;

  void fill(Scope& scope, int version) const {
    for (const std::string& name : names) {
      Tensor& tensor = scope.var(name).dense();
      tensor.reset(DType::kInt32, {3, 2});
      std::fill_n(tensor.mutable_data<int32_t>(), tensor.count(), version);
    }
  }

  void write(Staging& staging, int version) const {
    Scope scope;
    fill(scope, version);
    std::vector<Placement> placements;
    for (const std::string& name : names) placements.push_back({name});
    write_variables(staging, *ScopeState(scope).snapshot(names, SnapshotKind::kWhole), 0, placements,
                    SnapshotKind::kWhole);
  }

  void save(FileSystem& fs, int version) const {
    commit_files(fs, kFolder, [&](Staging& staging) { write(staging, version); });
  }

  void checkpoint(FileSystem& fs, int version, const std::string& base = "", bool finite = true) const {
    CheckpointRoot(fs, kFolder).add(version, [&](Staging& staging) {
      staging.manifest().checkpoint = {CheckpointRoot::name(version), base, base, finite};
      write(staging, version);
    });
  }

  void load(SavedState& saved, Scope& scope) const {
    std::vector<StateEntry> entries;
    for (const std::string& name : names) entries.push_back({name, {DType::kInt32, {3, 2}}});
    ScopeState holder(scope);
    saved.restore_exactly(holder, entries);
  }

  int version_in(const Scope& scope) const {
    const int version = scope.find(names[0])->tensor().data<int32_t>()[0];
    for (const std::string& name : names) {
      const Tensor& tensor = scope.find(name)->tensor();
      if (std::count(tensor.data<int32_t>(), tensor.data<int32_t>() + 6, version) != 6) return kBroken;
    }
    return version;
  }

  // The version that loads. Every checkpoint that shows must be whole, not only the newest.
  int version_on(FileSystem& fs) const {
    try {
      if (fs.kind(kFolder) == FileKind::kAbsent) return kNothing;
      const CheckpointRoot root(fs, kFolder);
      for (const int64_t number : root.numbers()) root.open(number);
      SavedState saved = open_saved(fs, kFolder, [](const std::string&) {});
      if (std::ranges::none_of(names, [&](const std::string& name) { return saved.find(name).has_value(); })) {
        return kNothing;
      }
      Scope scope;
      load(saved, scope);
      return version_in(scope);
    } catch (const Error&) {
      return kBroken;
    }
  }
};

struct Scenario {
  Model model;
  std::function<void(const Model&, SimulatedDisk&)> prepare;
  std::function<void(const Model&, SimulatedDisk&)> act;
  std::vector<int> before;  // What may load until the act has returned.
  int after;

  SimulatedDisk prepared() const {
    SimulatedDisk disk;
    prepare(model, disk);
    return disk;
  }

  // The error's message; empty if there is none.
  std::string attempt(SimulatedDisk& disk) const {
    try {
      act(model, disk);
      return "";
    } catch (const IoError& error) {
      return error.what();
    }
  }

  bool is_safe(const SimulatedDisk& disk, bool finished) const {
    return disk.all_survivors([&](SimulatedDisk& survivor) {
      const int version = model.version_on(survivor);
      return version == after || (!finished && std::ranges::count(before, version) > 0);
    });
  }

  // The first call at which a power cut loses something, or -1.
  int first_unsafe_call(int skipped_sync = -1) const {
    const SimulatedDisk start = prepared();
    for (int cut = 0;; ++cut) {
      SimulatedDisk disk = start;
      std::string stopped;
      disk.skipped_sync = skipped_sync;
      disk.fails = [&](int call, const std::string& what) {
        if (call == cut) stopped = what;
        return call >= cut;
      };
      const bool finished = attempt(disk).empty();
      const bool reads = stopped.starts_with("examine") || stopped.starts_with("open") || stopped.starts_with("read");
      if (!reads && !is_safe(disk, finished)) return cut;  // A cut at a read leaves what one at the next call does.
      if (stopped.empty()) return -1;
    }
  }

  // The syncs that could go, each as its path and its place among the syncs of that path.
  Names needless_syncs() const {
    SimulatedDisk disk = prepared();
    SimulatedDisk counted = disk;
    act(model, counted);
    EXPECT_THAT(counted.syncs(), testing::Not(IsEmpty()));
    Names needless;
    std::map<std::string, int> seen;
    for (size_t i = 0; i < counted.syncs().size(); ++i) {
      const std::string label = fmt::format("{} #{}", counted.syncs()[i], ++seen[counted.syncs()[i]]);
      if (first_unsafe_call(static_cast<int>(i)) < 0) needless.push_back(label);
    }
    return needless;
  }
};

Model flat() { return {{"a", "b"}}; }
Model nested() { return {{"a", "sub/b"}}; }
void nothing(const Model& /*model*/, SimulatedDisk& /*disk*/) {}

// The process dies, and the disk stays as it is, just before the first sync after a name is renamed to `target`.
void die_after_rename(SimulatedDisk& disk, const std::string& target, const std::function<void()>& act) {
  bool dead = false;
  disk.fails = [&](int, const std::string& what) {
    return std::exchange(dead, dead || (what.starts_with("rename") && what.find(target) != std::string::npos));
  };
  EXPECT_THROW(act(), IoError);
  disk.fails = nullptr;
}

Scenario first_save(Model model) {
  return {std::move(model), nothing, [](auto& m, auto& disk) { m.save(disk, 1); }, {kNothing}, 1};
}

Scenario overwrite(Model model) {
  return {std::move(model),
          [](auto& m, auto& disk) { m.save(disk, 1); },
          [](auto& m, auto& disk) { m.save(disk, 2); },
          {1},
          2};
}

Scenario after_dead_writer() {
  const auto prepare = [](const Model& model, SimulatedDisk& disk) {
    model.save(disk, 1);
    die_after_rename(disk, std::string(kManifestName), [&] { model.save(disk, 2); });
  };
  return {flat(), prepare, [](auto& m, auto& disk) { m.save(disk, 3); }, {1, 2}, 3};
}

Scenario first_checkpoint() {
  return {nested(), nothing, [](auto& m, auto& disk) { m.checkpoint(disk, 1); }, {kNothing}, 1};
}

void chain_and_full_save(const Model& model, SimulatedDisk& disk) {
  model.checkpoint(disk, 1);
  model.checkpoint(disk, 2, CheckpointRoot::name(1));
  model.checkpoint(disk, 3);
}

Scenario cleanup() {
  return {flat(), chain_and_full_save, [](auto&, auto& disk) { CheckpointRoot(disk, kFolder).clean(1); }, {}, 3};
}

Scenario after_dead_cleaner() {
  const auto prepare = [](const Model& model, SimulatedDisk& disk) {
    chain_and_full_save(model, disk);
    die_after_rename(disk, std::string(kStagingPrefix), [&] { CheckpointRoot(disk, kFolder).clean(1); });
  };
  const auto act = [](const Model& model, SimulatedDisk& disk) {
    model.checkpoint(disk, static_cast<int>(CheckpointRoot(disk, kFolder).numbers().back() + 1));
  };
  return {flat(), prepare, act, {3}, 4};
}

TEST(PowerCut, LeavesTheOldStateOrTheNew) {
  EXPECT_EQ(first_save(flat()).first_unsafe_call(), -1);
  EXPECT_EQ(first_save(nested()).first_unsafe_call(), -1);
  EXPECT_EQ(overwrite(flat()).first_unsafe_call(), -1);
  EXPECT_EQ(overwrite(nested()).first_unsafe_call(), -1);
  EXPECT_EQ(after_dead_writer().first_unsafe_call(), -1);
  EXPECT_EQ(first_checkpoint().first_unsafe_call(), -1);
  EXPECT_EQ(cleanup().first_unsafe_call(), -1);
  EXPECT_EQ(after_dead_cleaner().first_unsafe_call(), -1);
}

TEST(PowerCut, LosesSomethingWithAnyOneSyncTakenOut) {
  EXPECT_THAT(first_save(flat()).needless_syncs(), IsEmpty());
  EXPECT_THAT(first_checkpoint().needless_syncs(), IsEmpty());
  EXPECT_THAT(cleanup().needless_syncs(), IsEmpty());
  // The sync after the commit, which the flat folder needs, is here followed by the one for the new subfolder.
  EXPECT_THAT(first_save(nested()).needless_syncs(), ElementsAre("/jobs/run #2"));
  // The first sync of these two makes the dead process's last rename durable.
  EXPECT_GE(after_dead_writer().first_unsafe_call(0), 0);
  EXPECT_GE(after_dead_cleaner().first_unsafe_call(0), 0);
}

TEST(PowerCut, AfterAFailedCommitLosesSomethingWithoutTheSyncOfTheOldManifest) {
  const Scenario scenario = overwrite(flat());
  const auto after_failure = [&](SimulatedDisk& disk, int skipped_sync) {
    bool fail_next = false;
    int commits = 0;
    disk.skipped_sync = skipped_sync;
    disk.fails = [&](int, const std::string& what) {
      const bool renames = what.starts_with("rename") && what.find(kManifestName) != std::string::npos;
      return std::exchange(fail_next, renames && ++commits == 1);
    };
    EXPECT_NE(scenario.attempt(disk), "");
    disk.fails = nullptr;
    return scenario.is_safe(disk, false);
  };
  const SimulatedDisk start = scenario.prepared();
  SimulatedDisk whole = start;
  SimulatedDisk skipping = start;
  EXPECT_TRUE(after_failure(whole, -1));
  ASSERT_THAT(whole.syncs().back(), testing::EndsWith(kManifestName));
  EXPECT_FALSE(after_failure(skipping, static_cast<int>(whole.syncs().size()) - 1));
}

void fail_each_call(const Scenario& scenario, bool for_good) {
  const SimulatedDisk start = scenario.prepared();
  for (int failing = 0;; ++failing) {
    SCOPED_TRACE(failing);
    SimulatedDisk disk = start;
    disk.fails = [&](int call, const std::string&) { return for_good ? call >= failing : call == failing; };
    const std::string message = scenario.attempt(disk);
    if (disk.calls() <= failing) return;
    disk.fails = nullptr;
    ASSERT_NE(message, "");
    const bool committed = message.find("is committed") != std::string::npos;
    if (!for_good || message.find("could not be taken back") == std::string::npos) {
      ASSERT_EQ(scenario.model.version_on(disk), committed ? scenario.after : scenario.before[0]) << message;
    }
    if (!for_good) {
      ASSERT_TRUE(scenario.is_safe(disk, committed)) << message;
    }
    if (CheckpointRoot(disk, kFolder).numbers() == Ints{scenario.after}) continue;
    ASSERT_EQ(scenario.attempt(disk), "");
    ASSERT_EQ(scenario.model.version_on(disk), scenario.after);
    for (const std::string& name : disk.list(kFolder)) ASSERT_FALSE(name.starts_with('.')) << name;
  }
}

TEST(FailingDisk, IsReportedAndALaterSaveWorks) {
  for (const bool for_good : {false, true}) {
    fail_each_call(first_save(flat()), for_good);
    fail_each_call(overwrite(nested()), for_good);
    fail_each_call(first_checkpoint(), for_good);
  }
}

TEST(FailingDisk, DuringALoadLeavesTheScopeAsItWasOrUnusable) {
  const Model model = nested();
  SimulatedDisk start;
  model.save(start, 1);
  die_after_rename(start, std::string(kManifestName), [&] { model.save(start, 2); });
  int halfway = 0;
  for (int failing = 0;; ++failing) {
    SimulatedDisk disk = start;
    Scope scope;
    model.fill(scope, 7);
    const auto load = [&] {
      SavedState saved(disk, kFolder);
      model.load(saved, scope);
    };
    disk.fails = [&](int call, const std::string&) { return call >= failing; };
    try {
      load();
      break;
    } catch (const IoError&) {
      if (ScopeState(scope).holds("a")) {
        ASSERT_EQ(model.version_in(scope), 7);
      } else {
        ++halfway;
        EXPECT_THAT([&] { scope.require_whole(); }, testing::ThrowsMessage<Error>(HasSubstr("failed halfway")));
      }
    }
    ASSERT_EQ(disk.changes(), start.changes());
    disk.fails = nullptr;
    load();
    scope.require_whole();
    ASSERT_EQ(model.version_in(scope), 2);
  }
  EXPECT_GT(halfway, 0);
}

TEST(Reader, SeesOneSaveWholeWheneverAnOverwriteLands) {
  const Model model = nested();
  SimulatedDisk start;
  model.save(start, 1);
  // Overwrites the folder just before one of the reader's opens.
  struct Raced : SimulatedDisk {
    explicit Raced(const SimulatedDisk& disk) : SimulatedDisk(disk) {}
    std::unique_ptr<FileReader> open(const std::string& file) override {
      if (opens_left-- == 0) nested().save(*this, 2);
      return SimulatedDisk::open(file);
    }
    int opens_left = -1;
  };
  for (int opens = 0;; ++opens) {
    Raced disk(start);
    disk.opens_left = opens;
    SavedState saved(disk, kFolder);
    const bool raced = std::exchange(disk.opens_left, -1) < 0;
    model.save(disk, 3);
    Scope scope;
    model.load(saved, scope);
    ASSERT_EQ(model.version_in(scope), raced ? 2 : 1);
    if (!raced) break;
  }
}

TEST(Cleanup, KeepsBasesAndTheLastFiniteCheckpoint) {
  const Model model = flat();
  SimulatedDisk disk;
  CheckpointRoot root(disk, kFolder);
  model.checkpoint(disk, 1);
  model.checkpoint(disk, 2);
  model.checkpoint(disk, 3, CheckpointRoot::name(2));
  model.checkpoint(disk, 4, "", false);
  model.checkpoint(disk, 5, "", false);
  model.checkpoint(disk, 6, CheckpointRoot::name(5), false);
  root.clean(1);
  EXPECT_THAT(root.numbers(), ElementsAre(2, 3, 5, 6));
  model.checkpoint(disk, 7);
  root.clean(2);
  EXPECT_THAT(root.numbers(), ElementsAre(5, 6, 7));
}

TEST(Manifest, CannotLeadOutOfItsFolder) {
  const auto parse = [](const std::string& name, const std::string& staging, const std::string& base) {
    Manifest manifest{{{name, {0, 0, staging}}}, 0, CheckpointRecord{"id", base}};
    parse_manifest(serialize(manifest), "manifest");
  };
  const std::string staging = std::string(kStagingPrefix) + "0";
  parse("a/b c/é", staging, "checkpoint-000001");
  for (const char* name : {"../a", "/a", "a/../../b", "", "a//b", ".", ".oarlock-lock", "oarlock-manifest.json"}) {
    EXPECT_THROW(parse(name, staging, ""), IoError) << name;
  }
  EXPECT_THROW(parse("a", staging + "/../..", ""), IoError);
  EXPECT_THROW(parse("a", "..", ""), IoError);
  EXPECT_THROW(parse("a", staging, "../other"), IoError);
}

}  // namespace
}  // namespace oarlock
