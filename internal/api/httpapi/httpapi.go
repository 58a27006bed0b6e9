// Package httpapi is what a member serves over HTTP: health checks, metrics,
// profiles, and the gRPC API as JSON.
//
// The JSON gateway decides nothing itself. It gives each request to the handler
// that gRPC would, with the caller's token and address but never a
// certificate, so permissions, limits and audit are the same.
package httpapi

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/api/console"
	"github.com/quoinkv/quoin/internal/api/flow"
	"github.com/quoinkv/quoin/internal/api/rpc"
	"github.com/quoinkv/quoin/internal/config"
	"github.com/quoinkv/quoin/internal/member"
	"github.com/quoinkv/quoin/internal/state"
)

// maxScrapes bounds the requests for /metrics that are served at one time.
const maxScrapes = 16

// Options are the parts that a Server stands on.
type Options struct {
	Config config.Config
	Member *member.Member
	// API is the member's own gRPC services.
	API *api.Server
	// Metrics is served at /metrics, and gets the results of the health checks.
	Metrics *prometheus.Registry
	Logger  *slog.Logger
}

// A Server is the handlers for a member's client and metrics URLs.
type Server struct {
	opts    Options
	health  *health
	gateway *gateway
	metrics http.Handler
}

// New builds the handlers.
func New(opts Options) *Server {
	return &Server{
		opts:    opts,
		health:  newHealth(opts.Member, opts.Config.ElectionTimeout, opts.Metrics),
		gateway: newGateway(opts.API, newJSONLimits(opts.Config)),
		metrics: promhttp.HandlerFor(opts.Metrics, promhttp.HandlerOpts{
			ErrorLog:            slog.NewLogLogger(opts.Logger.Handler(), slog.LevelWarn),
			ErrorHandling:       promhttp.ContinueOnError,
			MaxRequestsInFlight: maxScrapes,
		}),
	}
}

// Metrics returns the handler for the metrics URLs.
func (s *Server) Metrics() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("/metrics", s.metrics)
	s.health.register(mux)
	return mux
}

// Client returns the handler for the client URLs.
func (s *Server) Client() http.Handler {
	cfg := s.opts.Config
	mux := s.Metrics()
	mux.HandleFunc("/version", onlyGet(serveVersion))
	mux.Handle("/v2/", refuseV2(s.opts.Logger))
	if cfg.EnableGateway {
		mux.Handle("/v3/", s.withoutCertificateUser(s.gateway.under("/v3/")))
		mux.Handle("/v3beta/", s.withoutCertificateUser(s.gateway.under("/v3beta/")))
	}
	// The console is a client of the gateway, so it is off when that is.
	if cfg.UI && cfg.EnableGateway {
		mux.HandleFunc("/ui/", console.Serve)
		mux.Handle("/ui/v3/", s.gateway.under("/ui/v3/"))
	}
	if cfg.EnablePprof {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return guard(cfg, mux)
}

// Close ends the gateway's calls, and waits for its WebSockets, which no
// http.Server keeps track of.
func (s *Server) Close() { s.gateway.close() }

// withoutCertificateUser refuses a caller who may expect to be the user that
// its certificate names. The console needs no such care: it asks for a password.
func (s *Server) withoutCertificateUser(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		named := r.TLS != nil && len(r.TLS.VerifiedChains) > 0 && r.TLS.VerifiedChains[0][0].Subject.CommonName != ""
		if named && s.opts.Config.ClientTLS.ClientCertAuth && flow.Peek(s.opts.Member, (*state.View).Auth).Enabled() {
			http.Error(w, "CommonName of client sending a request against gateway will be ignored and not used as expected", http.StatusBadRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func onlyGet(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			w.Header().Set("Allow", http.MethodGet)
			http.Error(w, "Method Not Allowed", http.StatusMethodNotAllowed)
			return
		}
		next(w, r)
	}
}

func serveVersion(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"etcdserver":%q,"etcdcluster":%[2]q,"storage":%[2]q}`, rpc.Version, rpc.StorageVersion)
}
