package quoin

import (
	"context"

	"github.com/quoinkv/quoin/internal/api"
	"github.com/quoinkv/quoin/internal/api/debug"
	"github.com/quoinkv/quoin/internal/api/httpapi"
	"github.com/quoinkv/quoin/internal/inspect"
	"github.com/quoinkv/quoin/internal/inspect/bundle"
	"github.com/quoinkv/quoin/internal/inspect/charts"
	"github.com/quoinkv/quoin/internal/inspect/objects"
	"github.com/quoinkv/quoin/internal/inspect/traffic"
)

// answerOperators tells quoin status and doctor what a server that is no member yet waits for.
func (s *Server) answerOperators(context.Context) error {
	starting := api.NewStarting(s.node.Join.Waiting)
	s.onClose(starting.Stop)
	s.ports.ServeOperators(s.tls.Client, starting)
	return nil
}

func (s *Server) serve(ctx context.Context) error {
	meter := new(traffic.Meter)
	recorder := charts.Start(s.node.Member, meter)
	s.onClose(recorder.Close)
	inspector := inspect.New(inspect.Options{
		Config: s.cfg, Member: s.node.Member, TLS: s.tls, Ports: s.ports, Join: s.node.Join, Traffic: meter,
		Backups: s.node.Backups, Bridge: s.node.Bridge, Metrics: s.metrics, Logger: s.log,
	})
	debugger := debug.New(bundle.Source{Config: s.cfg, Member: s.node.Member, Log: s.logs, Metrics: s.metrics})
	s.onClose(debugger.Close)
	rpc, err := api.New(api.Options{
		Debug: debugger, Tracer: s.tracer,
		Config: s.cfg, Member: s.node.Member, Logger: s.log, Metrics: s.metrics, TokenMethod: s.tokens, Traffic: meter,
		Bridge: s.node.Bridge, Inspect: inspector, KeyFile: s.keyFile, Audit: s.audit, Leftovers: serveLeftovers(s.node.Member, s.files),
		Backups: s.backupTarget, Charts: recorder, Describe: objects.From(ctx),
	})
	if err != nil {
		inspector.Close()
		return err
	}
	web := httpapi.New(httpapi.Options{Config: s.cfg, Member: s.node.Member, API: rpc, Metrics: s.metrics, Logger: s.log})
	s.onClose(web.Close)
	s.onClose(rpc.Close)
	s.onClose(inspector.Close) // first, since it ends the surveys that calls wait on
	s.probes.Finish(web.Metrics())
	s.ports.ServeOperators(s.tls.Client, rpc.GRPC())

	ready, err := s.node.AwaitReady(ctx)
	if err != nil {
		return err
	}
	s.ports.ServeClients(s.tls.Client, rpc.GRPC(), web.Client())
	// Scripts and etcd's own test suite wait for these words.
	announce := func() { s.log.Info("ready to serve client requests", "urls", s.cfg.ListenClientURLs) }
	if ready {
		announce()
		return nil
	}
	go func() { // a member that is short of room may get there later
		select {
		case <-s.node.Member.Ready():
			announce()
		case <-s.node.Member.Done():
		}
	}()
	return nil
}
