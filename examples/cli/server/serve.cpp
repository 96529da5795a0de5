// `serve`: sockets, routes and limits.

#define CPPHTTPLIB_LISTEN_BACKLOG 512
#define CPPHTTPLIB_FORM_URL_ENCODED_PAYLOAD_MAX_LENGTH SIZE_MAX  // `curl -d` sends JSON under that type.
#include <httplib.h>

#include "cli/commands.hpp"
#include "cli/interrupt.hpp"
#include "cli/server/answer.hpp"

namespace cli {
namespace {

using httplib::Request;
using httplib::Response;

void send_json(Response& response, const Json& body) { response.set_content(to_text(body), "application/json"); }

void send_error(Response& response, const HttpError& error) {
  response.status = error.status();
  if (response.status == 429) response.set_header("Retry-After", "1");
  send_json(response, error.body());
}

/// In a time that tells nothing of where they differ.
bool same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

/// With or without a port.
bool is_loopback(std::string_view host) {
  if (host == "::1" || host.starts_with("[::1]")) return true;
  host = host.substr(0, host.find(':'));
  return host == "localhost" ||
         (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string_view::npos);
}

class Server {
 public:
  Server(Served served, const ServeArguments& arguments)
      : served_(std::move(served)),
        arguments_(arguments),
        scheduler_(served_.model,
                   {.slots = arguments.parallel, .max_waiting = arguments.max_queue, .session = served_.chat.session}),
        embedder_(served_.model, served_.chat.session) {
    served_.options.control.stop = stopping_.get_token();
    set_limits();
    http_.Get("/health",
              [](const Request& /*request*/, Response& response) { send_json(response, {{"status", "ok"}}); });
    http_.Get("/v1/models(/.+)?", guarded(&Server::models));
    http_.Post("/v1/chat/completions", guarded(&Server::generate<read_chat_request>));
    http_.Post("/v1/completions", guarded(&Server::generate<read_completion_request>));
    http_.Post("/v1/embeddings", guarded(&Server::embed));
    http_.set_error_handler([this](const Request& request, Response& response) {
      if (!response.body.empty()) return;
      send_error(response, {response.status, response.status == 404
                                                 ? fmt::format("there is no route {} {}", request.method, request.path)
                                             : response.status == 413
                                                 ? fmt::format("the body is larger than {} bytes", arguments_.max_body)
                                                 : httplib::status_message(response.status)});
    });
  }

  /// Until SIGINT or SIGTERM.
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
  void set_limits() {
    constexpr size_t spare_threads = 16;  // for idle connections, and to refuse the requests beyond the queue
    http_.new_task_queue = [this] {
      return new httplib::ThreadPool(arguments_.parallel + arguments_.max_queue + spare_threads);
    };
    http_.set_payload_max_length(arguments_.max_body);
    http_.set_tcp_nodelay(true);
    // The default lets a second server take half the connections of the first.
    http_.set_socket_options([](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  }

  void authorize(const Request& request) const {
    if (!arguments_.api_key.empty()) {
      if (same_secret(request.get_header_value("Authorization"), "Bearer " + arguments_.api_key)) return;
      throw HttpError(401, "the API key is missing or wrong", "invalid_api_key");
    }
    // Otherwise any web page could use a server that is meant for this machine.
    const std::string origin = request.get_header_value("Origin", "http://localhost");
    if (is_loopback(arguments_.host) && (!is_loopback(request.get_header_value("Host", "localhost")) ||
                                         !is_loopback(origin.substr(origin.rfind('/') + 1)))) {
      throw HttpError(403, "without --api-key, the Host and the Origin must be localhost");
    }
  }

  httplib::Server::Handler guarded(void (Server::*handle)(const Request&, Response&)) {
    return [this, handle](const Request& request, Response& response) {
      try {
        authorize(request);
        (this->*handle)(request, response);
      } catch (const std::exception&) {
        send_error(response, HttpError::current());
      }
    };
  }

  void models(const Request& request, Response& response) {
    const Json model{{"id", served_.name}, {"object", "model"}, {"created", started_}, {"owned_by", "tfx"}};
    if (!request.matches[1].matched) return send_json(response, {{"object", "list"}, {"data", Json::array({model})}});
    if (request.matches[1] != '/' + served_.name) throw HttpError(404, "there is no such model", "model_not_found");
    send_json(response, model);
  }

  template <GenerationRequest (*read)(const Served&, const Field&, const Connected&)>
  void generate(const Request& request, Response& response) {
    const Json body = parse_body(request.body);
    const Connected connected = [&] { return !request.is_connection_closed(); };
    const auto answer = std::make_shared<Answer>(served_, scheduler_, read(served_, Field(&body), connected));
    if (!answer->streams()) return send_json(response, answer->whole(connected));

    response.set_header("Cache-Control", "no-cache");
    response.set_chunked_content_provider("text/event-stream", [answer, closed = request.is_connection_closed](
                                                                   size_t /*offset*/, httplib::DataSink& sink) {
      bool open = true;
      const auto send = [&](std::string_view data) {
        const std::string event = fmt::format("data: {}\n\n", data);
        open = open && sink.write(event.data(), event.size());
      };
      try {
        answer->stream([&] { return open && !closed(); }, [&](const Json& chunk) { send(to_text(chunk)); });
        send("[DONE]");
      } catch (const std::exception&) {
        send(to_text(HttpError::current().body()));
      }
      if (open) sink.done();
      return open;
    });
  }

  /// One at a time.
  void embed(const Request& request, Response& response) {
    const Json body = parse_body(request.body);
    const EmbeddingRequest wanted = read_embedding_request(served_, Field(&body));
    const std::shared_ptr place = embedding_queue_;
    if (std::cmp_greater(place.use_count() - 2, arguments_.max_queue)) {
      throw tfx::Error(tfx::ErrorCode::queue_full, "{} embeddings are waiting", arguments_.max_queue);
    }
    const std::scoped_lock turn(*place);
    const ClientWatch watch([&] { return !request.is_connection_closed(); }, stopping_.get_token());
    const tfx::EmbedOptions options{.pooling = arguments_.pooling, .control = {watch.token()}};
    send_json(response,
              embeddings_answer(served_, wanted, [&](auto tokens) { return embedder_.embed(tokens, options); }));
  }

  Served served_;
  ServeArguments arguments_;
  int64_t started_ = std::time(nullptr);
  std::stop_source stopping_;
  tfx::Scheduler scheduler_;
  tfx::Embedder embedder_;
  std::shared_ptr<std::mutex> embedding_queue_ = std::make_shared<std::mutex>();  // Each request in it holds a copy.
  httplib::Server http_;
};

}  // namespace

void serve(const ModelArguments& model, const GenerateArguments& defaults, const ServeArguments& arguments) {
  const Setup setup(model, defaults);
  setup.model.tokenizer();  // Without one, no request could succeed.
  const std::filesystem::path path = std::filesystem::path(model.name).lexically_normal();
  Served served{setup.model, arguments.alias, {}, setup.chat, setup.generate, setup.encoders};
  if (served.name.empty()) served.name = (path.has_filename() ? path : path.parent_path()).filename();
  if (!setup.chat.chat_template.empty()) served.chat_template.emplace(setup.chat.chat_template);
  Server(std::move(served), arguments).run();
}

}  // namespace cli
