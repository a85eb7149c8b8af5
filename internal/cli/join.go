package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/mooring-dev/mooring/bootstrap"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/internal/cli/sshjoin"
)

// The values of --wait.
const (
	waitRegistered = "registered"
	waitServices   = "services"
)

type joinFlags struct {
	machineFlags
	hostsFile, wait string
	joiner          sshjoin.Joiner
}

func joinCommand(s *session) *cobra.Command {
	var f joinFlags
	cmd := &cobra.Command{
		Use:   "join --site NAME (HOST... | --hosts FILE)",
		Short: "Join machines to a Site over SSH, many at once",
		Long: `Join machines to a Site over SSH, many at once.

It runs your own ssh, so your config, agent and jump hosts apply, and each host's
key must be known. Each machine gets a token of its own. Run it again after a
failure, and it leaves alone the hosts that have joined.`,
		Example: `  kubectl mooring join --site factory press-1 admin@press-2
  kubectl mooring join --site shops --hosts shops.txt --check`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.read(cmd, s); err != nil {
				return err
			}
			hosts, err := f.hosts(args, s.streams.In)
			if err != nil {
				return err
			}
			return s.join(cmd.Context(), f, hosts)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.hostsFile, "hosts", "", "File with one host on each line; - is standard input")
	flags.BoolVar(&f.joiner.CheckOnly, "check", false, "Run preflight on each host, and change nothing on it")
	flags.IntVar(&f.joiner.Parallel, "parallel", 10, "How many hosts to join at once")
	flags.StringVar(&f.wait, "wait", waitServices, "What each host waits for: registered, or services")
	flags.DurationVar(&f.joiner.Timeout, "timeout", 10*time.Minute, "How long each host waits and retries")
	f.addTo(cmd, s)
	_ = cmd.RegisterFlagCompletionFunc("wait", completeChoices(waitRegistered, waitServices)) // the flag exists
	return s.withOutput(cmd)
}

func (f joinFlags) hosts(args []string, stdin io.Reader) ([]string, error) {
	for _, host := range args {
		if err := sshjoin.CheckHost(host); err != nil {
			return nil, err
		}
	}
	if f.hostsFile != "" {
		if f.hostsFile != "-" {
			file, err := os.Open(f.hostsFile)
			if err != nil {
				return nil, fmt.Errorf("--hosts: %w", err)
			}
			defer file.Close()
			stdin = file
		}
		listed, err := sshjoin.ReadHosts(stdin)
		if err != nil {
			return nil, fmt.Errorf("--hosts %s: %w", f.hostsFile, err)
		}
		args = append(args, listed...)
	}
	hosts, o := sshjoin.Distinct(args), f.options
	switch {
	case len(hosts) == 0:
		return nil, errors.New("there is no host to join: name some, or list them in the file of --hosts")
	case len(hosts) > 1 && (o.NodeName != "" || len(o.NodeIPs) > 0 || o.ProviderID != ""):
		return nil, errors.New("--node-name, --node-ip and --provider-id describe one machine, so they go only with one host")
	}
	return hosts, nil
}

func (s *session) join(ctx context.Context, f joinFlags, hosts []string) (err error) {
	j := f.joiner
	switch {
	case f.wait != waitRegistered && f.wait != waitServices:
		return fmt.Errorf("--wait: %q is neither %s nor %s", f.wait, waitRegistered, waitServices)
	case j.Timeout < time.Second || j.Parallel < 1:
		return errors.New("--timeout must be a second or more, and --parallel above 0")
	}
	if _, err := exec.LookPath("ssh"); err != nil {
		return fmt.Errorf("install OpenSSH's client: %w", err)
	}
	if j.Config, err = s.restConfig(); err != nil {
		return err
	}
	if j.Client, err = s.client(); err != nil {
		return err
	}
	// A mistake in the flags is reported once, and before any host is touched.
	trial := f.options
	trial.NoToken = true
	script, err := bootstrap.Generate(ctx, j.Config, trial)
	if err != nil {
		return err
	}
	for _, note := range script.Notes {
		s.progress.Linef("%s", note)
	}

	j.Options, j.WaitForServices = f.options, f.wait == waitServices
	j.OnLine = func(host, line string) { s.progress.Linef("%s: %s", screen.Bold(host), line) }
	j.OnResult = func(r sshjoin.Result) { s.progress.Linef("%s: %s", screen.Bold(r.Host), joinOutcome(r)) }
	r := &joinReport{Site: f.options.Site}
	if r.Hosts, err = j.Run(ctx, hosts); err != nil {
		return err
	}
	for _, host := range r.Hosts {
		if host.Outcome == sshjoin.Failed {
			r.Failed++
		}
	}
	s.print(r)
	if ctx.Err() == nil && r.Failed > 0 {
		return errFindings
	}
	return ctx.Err()
}

type joinReport struct {
	Site   string           `json:"site"`
	Failed int              `json:"failed"`
	Hosts  []sshjoin.Result `json:"hosts"`
}

func joinOutcome(r sshjoin.Result) screen.Text {
	if r.Outcome == sshjoin.Failed {
		return screen.Bad(r.Outcome)
	}
	return screen.Good(r.Outcome)
}

func (r *joinReport) text(p *screen.Printer) {
	rows := [][]screen.Text{screen.Header("HOST", "NODE", "RESULT")}
	for _, host := range r.Hosts {
		rows = append(rows, []screen.Text{screen.Plain(host.Host), screen.Plain(host.Node), joinOutcome(host)})
	}
	p.Table("", rows)
	for _, host := range r.Hosts {
		if host.Outcome == sshjoin.Failed {
			p.Linef("\n%s: %s", screen.Bold(host.Host), screen.Lines(host.Error))
		}
	}
	if r.Failed > 0 {
		p.Linef("\n%s of %s failed. Run this again once that is fixed: it leaves alone the hosts that have joined.", r.Failed, plural(len(r.Hosts), "host"))
	}
}
