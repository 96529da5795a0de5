// `serve`: routes, access and limits.

#include <semaphore>

#include "cli/commands.hpp"
#include "cli/interrupt.hpp"
#include "cli/server/answer.hpp"
#include "cli/server/event_stream.hpp"
#include "cli/server/page.hpp"
#include "cli/server/quota.hpp"
#include "cli/server/responses.hpp"
#include "cli/server/retrieval.hpp"
#include "cli/server/token_routes.hpp"
#include "cli/server/transcription.hpp"
#include "cli/server/transport.hpp"
#include "cli/sound_file.hpp"

namespace cli {
namespace {

using httplib::ContentReader;
using httplib::Request;
using httplib::Response;

void send_json(Response& response, const Json& body) { response.set_content(to_text(body), "application/json"); }

void send_error(const Request& request, Response& response, const HttpError& error) {
  response.status = error.status();
  if (response.status == 429) response.set_header("Retry-After", "1");
  send_json(response, request.path.starts_with("/v1/messages") ? anthropic_error(error) : error.body());
}

/// The page holds no secret, so it needs no key. It may load nothing, and talk only to this server.
void send_page(Response& response) {
  response.set_header("Content-Security-Policy",
                      "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
                      "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'");
  response.set_content(page.data(), page.size(), "text/html; charset=utf-8");
}

/// Compares in a time that tells nothing of where they differ.
bool same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

/// The host may come with a port.
bool is_loopback(std::string_view host) {
  if (host == "::1" || host.starts_with("[::1]")) return true;
  host = host.substr(0, host.find(':'));
  return host == "localhost" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string_view::npos);
}

bool is_local_page(std::string_view origin) { return is_loopback(origin.substr(origin.rfind('/') + 1)); }

/// Returns a test for the client whose request this thread is handling. It is valid until the response begins.
Connected client_waits() {
  return [connection = &Connection::current()] { return connection->is_open(); };
}

/// The HTTP server: its routes, its checks of access and its limits.
class Server {
 public:
  Server(Served served, const ServeArguments& arguments, std::optional<tfx::Transcriber> transcriber)
      : served_(std::move(served)),
        arguments_(arguments),
        generations_(capped(arguments.parallel) + capped(arguments.max_queue)),
        encodings_(1 + capped(arguments.max_queue)),
        bodies_(capped(arguments.max_body) *
                (16 + std::min<size_t>(arguments.parallel + capped(arguments.max_queue), 1024))),
        retrieval_(served_),
        transcriber_(std::move(transcriber)) {
    if (served_.model.info().kind == tfx::ModelKind::language_model) {
      scheduler_.emplace(served_.model,
                         tfx::SchedulerOptions{.slots = arguments.parallel, .session = served_.chat.session});
    }
    served_.options.control.stop = stopping_.get_token();
    http_.set_payload_max_length(arguments_.max_body);
    http_.Get("/health",
              [](const Request& /*request*/, Response& response) { send_json(response, {{"status", "ok"}}); });
    http_.Get("/v1/models(/.+)?", guarded(&Server::models));
    http_.Get("/", [](const Request& /*request*/, Response& response) { send_page(response); });
    http_.Get("/metrics", guarded(&Server::metrics));
    http_.Post("/v1/chat/completions", guarded(&Server::generate<read_chat_request, Answer>));
    http_.Post("/v1/completions", guarded(&Server::generate<read_completion_request, Answer>));
    http_.Post("/v1/responses", guarded(&Server::generate<read_responses_request, ResponseAnswer>));
    http_.Post("/v1/messages", guarded(&Server::generate<read_messages_request, MessageAnswer>));
    http_.Post("/v1/messages/count_tokens", guarded(&Server::show<count_tokens_route>));
    http_.Post("/apply-template", guarded(&Server::show<apply_template_route>));
    http_.Post("/tokenize", guarded(&Server::show<tokenize_route>));
    http_.Post("/detokenize", guarded(&Server::show<detokenize_route>));
    http_.Post("/v1/embeddings", guarded(&Server::embed));
    http_.Post("(/v1)?/rerank", guarded(&Server::rerank));
    http_.Post("/v1/audio/(transcriptions|translations)", guarded(&Server::transcribe));
    http_.Options(".*", [this](const Request& request, Response& response) { preflight(request, response); });
    http_.set_post_routing_handler([this](const Request& request, Response& response) {
      metrics_.count_response(response.status);
      response.set_header("Vary", "Origin");
      if (!admits_page(request)) return;
      response.set_header("Access-Control-Allow-Origin", request.get_header_value("Origin"));
      response.set_header("Access-Control-Expose-Headers", "Retry-After");
    });
    http_.set_error_handler([this](const Request& request, Response& response) {
      if (!response.body.empty()) return;
      send_error(request, response,
                 {response.status,
                  response.status == 404   ? fmt::format("there is no route {} {}", request.method, request.path)
                  : response.status == 413 ? fmt::format("the body is larger than {} bytes", arguments_.max_body)
                                           : httplib::status_message(response.status)});
    });
  }

  /// Serves until SIGINT or SIGTERM.
  void run() {
    const std::string& host = arguments_.host;
    const int port = arguments_.port == 0 ? http_.bind_to_any_port(host) : arguments_.port;
    if (arguments_.port == 0 ? port < 0 : !http_.bind_to_port(host, port)) {
      throw tfx::Error(tfx::ErrorCode::io, "cannot listen on {}, port {}: it is in use, or not this machine's", host,
                       arguments_.port);
    }
    if (arguments_.api_key.empty() && !is_loopback(host)) {
      fmt::print(stderr, "warning: there is no --api-key, so anyone who can reach {} can use the model\n", host);
    }
    const CatchSignal on_interrupt(SIGINT, stopping_), on_terminate(SIGTERM, stopping_);
    const std::stop_callback on_stop(stopping_.get_token(), [&] {
      http_.wait_until_ready();
      http_.stop();
    });
    fmt::print(stderr, "listening on http://{}:{}\n", host.find(':') == std::string::npos ? host : '[' + host + ']',
               port);
    http_.listen_after_bind();
  }

 private:
  /// Bounds a limit, so that sums and products of limits cannot overflow.
  static size_t capped(size_t limit) { return std::min(limit, size_t{1} << 40); }

  /// Whether a web page has sent the request and may read the answer. Only a key makes that safe for any page.
  bool admits_page(const Request& request) const {
    return request.has_header("Origin") &&
           (!arguments_.api_key.empty() || is_local_page(request.get_header_value("Origin")));
  }

  /// A browser sends this without the key.
  void preflight(const Request& request, Response& response) const {
    if (request.has_header("Origin") && !admits_page(request)) {
      return send_error(request, response, {403, "without --api-key, the Origin must be localhost"});
    }
    response.status = 204;
    response.set_header("Access-Control-Allow-Methods", "GET, POST");
    response.set_header("Access-Control-Allow-Headers",
                        request.get_header_value("Access-Control-Request-Headers", "*"));
    response.set_header("Access-Control-Max-Age", "600");
  }

  void authorize(const Request& request) const {
    if (!arguments_.api_key.empty()) {
      if (same_secret(request.get_header_value("Authorization"), "Bearer " + arguments_.api_key)) return;
      if (same_secret(request.get_header_value("x-api-key"), arguments_.api_key)) return;
      throw HttpError(401, "the API key is missing or wrong", "invalid_api_key");
    }
    // Otherwise any web page could use a server that is meant for this machine.
    const std::string origin = request.get_header_value("Origin", "http://localhost");
    if (is_loopback(arguments_.host) &&
        (!is_loopback(request.get_header_value("Host", "localhost")) || !is_local_page(origin))) {
      throw HttpError(403, "without --api-key, the Host and the Origin must be localhost");
    }
  }

  template <class... Body>
  std::function<void(const Request&, Response&, Body...)> guarded(void (Server::*handle)(const Request&, Response&,
                                                                                         Body...)) {
    return [this, handle](const Request& request, Response& response, Body... body) {
      try {
        authorize(request);
        (this->*handle)(request, response, body...);
      } catch (const std::exception&) {
        send_error(request, response, HttpError::current());
      }
    };
  }

  void models(const Request& request, Response& response) {
    const Json model{{"id", served_.name}, {"object", "model"}, {"created", started_}, {"owned_by", "tfx"}};
    if (!request.matches[1].matched) return send_json(response, {{"object", "list"}, {"data", Json::array({model})}});
    if (request.matches[1] != '/' + served_.name) throw HttpError(404, "there is no such model", "model_not_found");
    send_json(response, model);
  }

  /// Reads a body within the memory that is left: a form into its fields, and any other into one without a name. It
  /// then gives `place` a place in its queue, if the model is of the kind that the route needs.
  void admit(const Request& request, const ContentReader& content, tfx::ModelKind kind, Quota::Share& memory,
             Quota::Share& place, Form& form) const {
    constexpr size_t most_fields = 64;
    auto field = request.is_multipart_form_data() ? form.end() : form.emplace("", "");
    size_t size = 0;
    bool room = true;
    // The rest of a body that finds no room is still read, or the client would not get to see the answer.
    const auto append = [&](const char* bytes, size_t count) {
      size += count;
      room = room && memory.take(count);
      if (room) field->second.append(bytes, count);
      return size <= arguments_.max_body;
    };
    const auto begin_field = [&](const httplib::FormData& next) {
      field = form.emplace(next.name, "");
      return form.size() <= most_fields;
    };
    const bool whole = request.is_multipart_form_data() ? content(begin_field, append) : content(append);
    if (std::max(size, request.get_header_value_u64("Content-Length")) > arguments_.max_body) {
      throw HttpError(413, fmt::format("the body is larger than {} bytes", arguments_.max_body));
    }
    if (!whole) throw HttpError(400, "the body is cut off or malformed");
    tfx::require_kind(served_.model.info(), kind);
    if (!room || !place.take(1)) {
      throw tfx::Error(tfx::ErrorCode::queue_full, "its queue of {} requests is full", arguments_.max_queue);
    }
  }

  /// Admits a request, and returns what `read` makes of its JSON, which is let go at once.
  template <class Read>
  auto receive(const Request& request, const ContentReader& content, tfx::ModelKind kind, Quota::Share& place,
               const Read& read) {
    if (request.is_multipart_form_data()) throw HttpError(400, "the body is not JSON, but a form");
    Quota::Share memory(bodies_);
    Form form;
    admit(request, content, kind, memory, place, form);
    std::string& text = form.begin()->second;

    // Reading a body takes several times its size, so large ones take turns.
    constexpr size_t large = size_t{1} << 20;
    const auto turn = text.size() > large ? std::unique_lock(large_body_) : std::unique_lock<std::mutex>();
    const Json body = parse_body(std::exchange(text, {}));
    return read(Field(&body));
  }

  template <GenerationRequest (*read)(const Served&, const Field&, const Connected&), class Protocol>
  void generate(const Request& request, Response& response, const ContentReader& content) {
    const Connected connected = client_waits();
    const auto place = std::make_shared<Quota::Share>(generations_);
    GenerationRequest wanted = receive(request, content, tfx::ModelKind::language_model, *place,
                                       [&](const Field& body) { return read(served_, body, connected); });
    const auto running =
        std::make_shared<Generations>(scheduler_.value(), arguments_.parallel, std::move(wanted), metrics_);
    if (!running->request().stream) return send_json(response, Protocol(served_, *running).whole(connected));

    response.set_header("Cache-Control", "no-cache");
    response.set_chunked_content_provider(
        "text/event-stream", [this, running, place](size_t /*offset*/, httplib::DataSink& sink) {
          EventStream events(sink);
          const SendEvent send = [&](std::string_view name, const Json& data) { events.send(name, data); };
          Protocol answer(served_, *running);
          try {
            answer.stream([&] { return events.keep_alive(); }, send);
            place->give_back();  // The client may ask again as soon as it has seen the end.
            events.write(Protocol::closing);
          } catch (const std::exception&) {
            answer.fail(HttpError::current(), send);
          }
          return events.finish();
        });
  }

  /// Answers a request that only reads its prompt, which a model of any kind can do.
  template <Json (*route)(const Served&, const Field&, const Connected&)>
  void show(const Request& request, Response& response, const ContentReader& content) {
    Quota::Share place(encodings_);
    send_json(response, receive(request, content, served_.model.info().kind, place,
                                [&](const Field& body) { return route(served_, body, client_waits()); }));
  }

  void metrics(const Request& /*request*/, Response& response) {
    response.set_content(metrics_.text(), "text/plain; version=0.0.4; charset=utf-8");
  }

  void embed(const Request& request, Response& response, const ContentReader& content) {
    Quota::Share place(encodings_);
    const EmbeddingRequest wanted =
        receive(request, content, tfx::ModelKind::text_encoder, place,
                [&](const Field& body) { return EmbeddingRequest::read(served_, body, arguments_.pooling); });
    const ClientWatch watch(client_waits(), stopping_.get_token());
    send_json(response, retrieval_.answer(wanted, watch.token()));
  }

  void rerank(const Request& request, Response& response, const ContentReader& content) {
    Quota::Share place(encodings_);
    const RerankRequest wanted = receive(request, content, tfx::ModelKind::reranker, place,
                                         [&](const Field& body) { return RerankRequest::read(served_, body); });
    const ClientWatch watch(client_waits(), stopping_.get_token());
    send_json(response, retrieval_.answer(wanted, watch.token()));
  }

  void transcribe(const Request& request, Response& response, const ContentReader& content) {
    Quota::Share memory(bodies_), place(encodings_);
    Form form;
    admit(request, content, tfx::ModelKind::speech_recognizer, memory, place, form);
    if (!request.is_multipart_form_data()) throw HttpError(400, "the body must be a form, as multipart/form-data");
    TranscriptWriter writer = read_transcription_request(form, request.matches[1] == "translations");
    const tfx::SoundSource source = open_sound(form.find("file")->second);

    const ClientWatch watch(client_waits(), stopping_.get_token());
    tfx::TranscribeOptions options = writer.options();
    options.control.stop = watch.token();
    // Each transcription has engines of its own, so only a few run at once. They take turns on the threads.
    transcribing_.acquire();
    const std::shared_ptr<void> turn(nullptr, [this](void* /*none*/) { transcribing_.release(); });
    response.set_content(writer.whole(transcriber_.value().transcribe(source, options)),
                         writer.is_json() ? "application/json" : "text/plain; charset=utf-8");
  }

  Served served_;
  ServeArguments arguments_;
  int64_t started_ = std::time(nullptr);
  std::stop_source stopping_;
  Quota generations_, encodings_;  // These count the requests that are running or waiting.
  Quota bodies_;                   // This counts the bytes of the bodies that are being read.
  Metrics metrics_;
  std::optional<tfx::Scheduler> scheduler_;
  Retrieval retrieval_;
  std::optional<tfx::Transcriber> transcriber_;
  std::counting_semaphore<> transcribing_{static_cast<ptrdiff_t>(arguments_.parallel)};
  std::mutex large_body_;
  HttpServer http_;
};

}  // namespace

void serve(const ModelArguments& model, const GenerateArguments& defaults, ServeArguments arguments) {
  const Setup setup(model, defaults);
  setup.encoders->preload();
  setup.model.tokenizer();  // Without one, no request could succeed.
  const std::filesystem::path path = std::filesystem::path(model.name).lexically_normal();
  Served served{setup.model, arguments.alias, {}, setup.chat, setup.generate, setup.encoders, {}};
  served.variables = Json::parse(setup.chat.variables, nullptr, false);
  if (!served.variables.is_object()) {
    throw tfx::Error(tfx::ErrorCode::invalid_argument, "--chat-template-kwargs must be a JSON object");
  }
  if (served.name.empty() && model.name.starts_with("hf:")) served.name = model.name.substr(model.name.find('/') + 1);
  if (served.name.empty()) served.name = (path.has_filename() ? path : path.parent_path()).filename();
  if (!setup.chat.chat_template.empty()) served.chat_template.emplace(setup.chat.chat_template);
  std::optional<tfx::Transcriber> transcriber;
  if (setup.model.info().kind == tfx::ModelKind::speech_recognizer) {
    transcriber.emplace(setup.model, model.path(), model.modality(setup.chat.session));
  }
  if (arguments.max_body == 0) arguments.max_body = size_t{transcriber ? 32U : 8U} << 20;
  Server(std::move(served), arguments, std::move(transcriber)).run();
}

}  // namespace cli
