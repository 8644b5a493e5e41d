#include "distributed/scheduler.h"

namespace oarlock {
namespace {

constexpr size_t kMostPositionBytes = size_t{16} << 20;

// What is left of an applied push is an ordinary pull, which waits and is answered like any other.
void become_next_pull(Request& request) {
  BytesReader reader(request.payload);
  reader.skip(request.payload.size() - request.header.push().next_bytes());
  request.payload = reader.rest();
  request.header.set_allocated_pull(request.header.mutable_push()->release_next());
}

// A lost trainer's last push may have reached only some servers. Its replacement then does that batch again, and the
// servers that have it know it by its position.
bool repeats_lost_push(const wire::Request& request, int attempt,
                       const std::map<std::pair<int, int>, wire::Position>& applied) {
  return attempt > 0 && std::ranges::any_of(applied, [&](const auto& entry) {
           const wire::Position& position = entry.second;
           return position.trainer() == request.trainer() && position.attempt() < attempt &&
                  position.value() == request.push().position();
         });
}

}  // namespace

Scheduler::Scheduler(const ServerOptions& options, Roster& roster, OpenSnapshot& snapshot, ServerMetrics& metrics)
    : options_(options),
      roster_(roster),
      snapshot_(snapshot),
      metrics_(metrics),
      finished_(options.trainers),
      passes_ended_(options.trainers) {}

void Scheduler::submit(Request request) {
  const wire::Request& header = request.header;
  if (gone_.contains(header.incarnation())) return;
  // A lane's new request takes the place of one that its trainer has given up.
  std::erase_if(waiting_, [&](const Request& other) { return lane_of(other.header) == lane_of(header); });
  if (header.has_finish()) {
    finished_[header.trainer()] = true;
    return roster_.finish(header);
  }
  if (header.has_start() && header.trainer() == 0 && !shard_) define(header.start());
  try {
    require(shard_ || header.has_start() || header.has_gather(), "the job has not started: run the startup program");
    if (header.has_push()) {
      shard_->check(request);
      require(header.push().position().size() <= kMostPositionBytes && header.push().replica() >= 0 &&
                  header.push().replica() < kMostLanes,
              "a push has a position of over {} MiB, or a thread number over {}", kMostPositionBytes >> 20, kMostLanes);
    }
  } catch (const Error& error) {
    // Other servers may have applied the push, so the trainer cannot go on.
    return roster_.answer(header, refusal(error.what(), header.has_push()));
  }
  if (header.has_gather()) {
    std::erase_if(began_at_, [&](const auto& step) { return step.first.first == header.incarnation(); });
  }
  // A cut says which of the waiting edits may go ahead, so it must be looked at before them.
  const auto place = header.has_cut() ? waiting_.begin() : waiting_.end();
  waiting_.insert(place, std::move(request));
  advance();
}

void Scheduler::forget(uint64_t incarnation) {
  gone_.insert(incarnation);
  std::erase_if(waiting_, [&](const Request& request) { return request.header.incarnation() == incarnation; });
  const auto is_its = [&](const auto& entry) { return entry.first.first == incarnation; };
  std::erase_if(marks_, is_its);
  std::erase_if(began_at_, is_its);
  if (turn_) turn_->forget(incarnation);
  advance();
}

void Scheduler::define(const wire::Start& start) {
  const Roster::View view = roster_.view();
  shard_ = std::make_unique<Shard>(
      start, Shard::Options{view.index, view.servers, options_.load_from, options_.settings.memory_limit});
  turn_ = std::make_unique<Turn>(*shard_, view.index, snapshot_);
  digest_ = start.digest();
  max_staleness_ = start.max_staleness();
  measure();
  if (options_.settings.replace_trainers && !is_lockstep(shard_->job().mode)) roster_.allow_replacements();
}

void Scheduler::measure() {
  const ModelSize size = shard_->size();
  metrics_.model_bytes = static_cast<int64_t>(size.bytes);
  metrics_.table_rows = size.table_rows;
}

void Scheduler::advance() {
  while (serve_one() || apply_one_push() || meet()) {
  }
}

void Scheduler::answer(Place place, Reply reply) {
  if (shard_ && place->header.has_mirrored() && reply.header.error().empty()) {
    shard_->add_mirrors(place->header.mirrored(), reply);
  }
  roster_.answer(place->header, std::move(reply));
  waiting_.erase(place);
}

bool Scheduler::serve_one() {
  for (auto place = waiting_.begin(); place != waiting_.end(); ++place) {
    std::optional<Reply> reply;
    try {
      reply = serve(*place);
    } catch (const Error& error) {
      reply = refusal(error.what());
    }
    if (!reply) continue;
    answer(place, std::move(*reply));
    return true;
  }
  return false;
}

std::optional<Reply> Scheduler::serve(const Request& request) {
  const wire::Request& header = request.header;
  std::optional<Reply> reply = Reply{};
  switch (header.body_case()) {
    case wire::Request::kPush:
    case wire::Request::kGather:
      return std::nullopt;
    case wire::Request::kStart:
      return start(header);
    case wire::Request::kPull:
      return turn_->is_loading() ? std::nullopt : std::optional(pull(request));
    case wire::Request::kQuery:
      return turn_->is_loading() ? std::nullopt : std::optional(shard_->query(header.query()));
    case wire::Request::kEdit:
      return edit(request);
    case wire::Request::kFreeze:
      return turn_->freeze(header, marks_);
    case wire::Request::kCut:
      reply = turn_->cut(header, marks_, gone_);
      if (reply) add_positions(*reply);
      return reply;
    case wire::Request::kWrite:
      turn_->write(request);
      return reply;
    case wire::Request::kRelease:
      release(header);
      return reply;
    case wire::Request::kPositions:
      add_positions(*reply);
      return reply;
    case wire::Request::kPassesEnded:
      return note_passes(header);
    default:
      fail("the request is of no known kind");
  }
}

std::optional<Reply> Scheduler::start(const wire::Request& request) {
  require(shard_ || !finished_[0], "trainer 0 defines the job, but it finished without running its startup program");
  if (!shard_ || turn_->is_loading()) return std::nullopt;
  require(request.start().digest() == digest_,
          "trainer {}'s variables, optimizer or mode differ from those that trainer 0 started the job with",
          request.trainer());
  Reply reply;
  reply.header.set_text(shard_->origin());
  reply.header.set_rejoined(roster_.arrival(request).replaces);
  return reply;
}

Reply Scheduler::pull(const Request& request) {
  const Clock::time_point began = Clock::now();
  Reply reply;
  began_at_.erase(lane_of(request.header));
  shard_->read_rows(request, reply);
  if (request.header.pull().training() && shard_->job().mode == Mode::kAsync) {
    began_at_[lane_of(request.header)] = shard_->version();
  }
  for (const int64_t count : request.header.pull().counts()) metrics_.pulled_rows += count;
  metrics_.pull_seconds.add_time_since(began);
  return reply;
}

std::optional<Reply> Scheduler::edit(const Request& request) {
  if (turn_->is_frozen() && !turn_->needs(request.header)) return std::nullopt;
  marks_[lane_of(request.header)] = request.header.number();
  Reply reply = shard_->edit(request);
  measure();
  return reply;
}

void Scheduler::release(const wire::Request& request) {
  const Turn::Outcome outcome = turn_->release(request);
  if (outcome == Turn::Outcome::kSaved) metrics_.saved_at = Clock::now();
  if (outcome == Turn::Outcome::kLoaded) positions_.clear();
  measure();
}

Reply Scheduler::note_passes(const wire::Request& request) {
  passes_ended_[request.trainer()] = request.passes_ended();
  std::vector<bool> idle = finished_;
  for (const Request& other : waiting_) {
    if (other.header.has_gather()) idle[other.header.trainer()] = true;
  }
  Reply reply;
  for (size_t trainer = 0; trainer < idle.size(); ++trainer) {
    if (!idle[trainer] && passes_ended_[trainer] < request.passes_ended()) reply.header.set_count(shard_->version());
  }
  return reply;
}

void Scheduler::add_positions(Reply& reply) const {
  for (const auto& [key, position] : positions_) *reply.header.add_positions() = position;
}

// The oldest step never waits, so servers that see steps in different orders cannot wait for each other.
bool Scheduler::is_too_far_ahead(const wire::Request& push) const {
  const auto own = began_at_.find(lane_of(push));
  const int64_t began = own != began_at_.end() ? own->second : shard_->version();
  return std::ranges::any_of(began_at_, [&](const auto& other) {
    return other.second < began && shard_->version() - other.second >= max_staleness_;
  });
}

bool Scheduler::apply_one_push() {
  if (!shard_ || is_lockstep(shard_->job().mode)) return false;
  const auto place = std::ranges::find_if(waiting_, [&](const Request& request) {
    if (!request.header.has_push()) return false;
    return turn_->is_frozen() ? turn_->needs(request.header) : !is_too_far_ahead(request.header);
  });
  if (place == waiting_.end()) return false;
  if (const auto step = began_at_.extract(lane_of(place->header))) {
    metrics_.staleness.add(static_cast<double>(shard_->version() - step.mapped()));
  }
  step({place});
  return true;
}

bool Scheduler::meet() {
  std::map<int, Place> by_rank;
  for (auto place = waiting_.begin(); place != waiting_.end(); ++place) {
    const bool steps = place->header.has_push() && is_lockstep(shard_->job().mode);
    if (steps || place->header.has_gather()) by_rank.emplace(place->header.trainer(), place);
  }
  if (by_rank.empty() || std::ssize(by_rank) < std::ranges::count(finished_, false)) return false;
  std::vector<Place> pushes;
  std::vector<Place> pass_ends;
  std::vector<Place> calls;
  for (const auto& [rank, place] : by_rank) {
    (place->header.has_push() ? pushes : place->header.gather().tag().empty() ? pass_ends : calls).push_back(place);
  }
  if (turn_ && turn_->is_loading()) return false;
  if (pushes.empty()) {
    gather(pass_ends.empty() ? calls : pass_ends);
    return true;
  }
  if (turn_->is_frozen() && std::ranges::none_of(pushes, [&](Place push) { return turn_->needs(push->header); })) {
    return false;
  }
  step(pushes);
  return true;
}

void Scheduler::step(const std::vector<Place>& pushes) {
  std::vector<const Request*> fresh;
  for (const auto& place : pushes) {
    const wire::Request& header = place->header;
    marks_[lane_of(header)] = header.number();
    if (header.push().generation() != shard_->generation()) {
      ++metrics_.dropped_pushes;
      continue;
    }
    const int attempt = roster_.arrival(header).attempt;
    if (shard_->job().mode == Mode::kAsync && repeats_lost_push(header, attempt, positions_)) {
      ++metrics_.dropped_pushes;
    } else {
      fresh.push_back(&*place);
      for (const int64_t count : header.push().row_counts()) metrics_.pushed_rows += count;
    }
    if (header.push().position().empty()) continue;
    wire::Position& position = positions_[{header.trainer(), header.push().replica()}];
    position.set_trainer(header.trainer());
    position.set_replica(header.push().replica());
    position.set_attempt(attempt);
    position.set_number(header.number());
    position.set_value(header.push().position());
  }
  const size_t together = shard_->job().mode == Mode::kSync ? fresh.size() : 1;
  for (size_t first = 0; first < fresh.size(); first += together) {
    const Clock::time_point began = Clock::now();
    shard_->update(std::span(fresh).subspan(first, together));
    ++metrics_.updates;
    metrics_.update_seconds.add_time_since(began);
  }
  measure();
  for (const auto& place : pushes) {
    if (place->header.push().has_next()) {
      become_next_pull(*place);
    } else {
      answer(place, {});
    }
  }
}

void Scheduler::gather(const std::vector<Place>& calls) {
  std::vector<Reply> replies(calls.size());
  const wire::Request& first = calls.front()->header;
  std::string problem;
  for (size_t i = 0; i < calls.size() && problem.empty(); ++i) {
    const wire::Request& own = calls[i]->header;
    if (own.gather().tag() != first.gather().tag()) {
      problem = fmt::format("trainer {} called {} where trainer {} called {}", first.trainer(), first.gather().tag(),
                            own.trainer(), own.gather().tag());
    }
    size_t size = 0;
    for (const auto& sender : calls) {
      for (const wire::Parcel& parcel : sender->header.gather().parcels()) {
        if (parcel.trainer() != own.trainer() && parcel.trainer() != -1) continue;
        size += parcel.value().size();
        if (size > kMostGatheredBytes) continue;
        wire::Parcel& delivered = *replies[i].header.add_parcels();
        delivered.set_trainer(sender->header.trainer());
        delivered.set_value(parcel.value());
      }
    }
    if (size > kMostGatheredBytes) {
      problem = fmt::format("{} would send trainer {} more than {} MiB", own.gather().tag(), own.trainer(),
                            kMostGatheredBytes >> 20);
    }
  }
  for (size_t i = 0; i < calls.size(); ++i)
    answer(calls[i], problem.empty() ? std::move(replies[i]) : refusal(problem));
}

}  // namespace oarlock
