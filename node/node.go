//go:build linux

// Package node is mooring-node, the program that joins a machine to a Site, and stays on it to upgrade and reset it.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	settings "github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/internal/cli/screen"
	"github.com/mooring-dev/mooring/node/internal/join"
	"github.com/mooring-dev/mooring/node/internal/progress"
	"github.com/mooring-dev/mooring/node/internal/task"
)

const (
	exitOK          = 0
	exitFailed      = 1
	exitInterrupted = 130

	defaultTimeoutSeconds = 600
	// systemPath is added to the PATH, which under cloud-init or ssh may lack these.
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

const usage = `Joins this machine to a Kubernetes cluster, and looks after it. Run it as root.

Usage: mooring-node COMMAND [OPTION]...
       bash SCRIPT [COMMAND] [OPTION]...

  join            join, finish an interrupted join, or apply a new script (a script's default)
  check           run the preflight checks, show what a join would change, and stop
  upgrade         bring the kubelet to the cluster's version, and containerd and runc to the pinned ones
  reset           remove what was installed
  support-bundle  write this machine's settings and logs to an archive
  downloads       list the files that a mirror must hold
  version         print the version

Options:
%s
The checks are: %v
`

// invocation is one run's command line and streams.
type invocation struct {
	out    io.Writer
	screen *screen.Printer
	// printed is a copy of what screen has printed, if the run is a task.
	printed strings.Builder
	run     *progress.Run

	command string
	// script holds the settings that the launcher passed, or is nil.
	script  *settings.Settings
	options join.Options
	skip    []settings.Check

	kubeletVersion, checksums, output string
	// taskDir is set if a pod started this run. It holds this copy of the program.
	taskDir string
}

// Main runs a command line, and returns the exit code.
func Main(ctx context.Context, args []string, in io.Reader, out, progress io.Writer) int {
	unix.Umask(0o022)
	os.Setenv("PATH", strings.TrimPrefix(os.Getenv("PATH")+":"+systemPath, ":"))
	os.Setenv("LC_ALL", "C")

	c := &invocation{out: out, screen: screen.New(progress)}
	err := c.parse(args, in)
	if err == nil && c.taskDir != "" {
		c.screen = screen.New(io.MultiWriter(progress, &c.printed))
		c.run.Printer = c.screen
		err = os.RemoveAll(c.taskDir) // the pod may not live to do it, and all that it holds is open
	}
	if err == nil {
		err = commands[c.command](c, ctx)
	}
	switch {
	case err == nil, errors.Is(err, pflag.ErrHelp):
		return exitOK
	case ctx.Err() != nil:
		c.screen.Linef("Interrupted.")
		return exitInterrupted
	}
	c.screen.Linef("error: %s", screen.Lines(err.Error()))
	return exitFailed
}

func (c *invocation) parse(args []string, in io.Reader) error {
	flags := pflag.NewFlagSet("mooring-node", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	flags.Usage = func() { fmt.Fprintf(c.out, usage, flags.FlagUsages(), settings.Checks) }
	flags.BoolVar(&c.options.CheckOnly, "check", false, "with join or upgrade: change nothing, as check does")
	skip := flags.StringSlice("skip", nil, "leave out the checks with these `IDs`")
	flags.StringVar((*string)(&c.options.Goal), "wait", string(join.Services), "the `goal` to wait for: registered, or services")
	seconds := flags.Int("timeout", defaultTimeoutSeconds, "how many `seconds` to wait and retry in all")
	flags.BoolVar(&c.options.KeepToken, "keep-token", false, "do not rewrite the script's file; its token ends with the join all the same")
	flags.StringVar(&c.kubeletVersion, "kubelet-version", "", "with upgrade: this `version` in place of the cluster's")
	flags.StringVar(&c.checksums, "checksums", "", "with upgrade: a `file` with the output of sha256sum in the mirror's root")
	flags.StringVarP(&c.output, "output", "o", "", "with support-bundle: the `file` to write, or - for standard output")
	// The launcher, or a task's pod, passes these.
	fromStdin := flags.Bool("settings-from-stdin", false, "")
	flags.StringVar(&c.options.Script, "script", "", "")
	flags.StringVar(&c.taskDir, "task-dir", "", "")
	for _, name := range []string{"settings-from-stdin", "script", "task-dir"} {
		flags.Lookup(name).Hidden = true
	}

	err := flags.Parse(args)
	if c.command = flags.Arg(0); *fromStdin {
		c.command = cmp.Or(c.command, "join")
	}
	switch {
	case errors.Is(err, pflag.ErrHelp):
		return err
	case err != nil:
	case c.command == "":
		err = errors.New("name a command")
	case commands[c.command] == nil || flags.NArg() > 1:
		err = fmt.Errorf("unknown argument %q", flags.Arg(flags.NArg()-1))
	case c.options.Goal != join.Registered && c.options.Goal != join.Services:
		err = errors.New("--wait takes registered or services")
	case c.taskDir != "" && !strings.HasPrefix(filepath.Clean(c.taskDir), task.DirPrefix):
		err = errors.New("--task-dir is not for use by hand")
	case *seconds < 1:
		err = errors.New("--timeout takes a number of seconds")
	default:
		err = misplacedFlag(flags, c.command)
	}
	if err != nil {
		return fmt.Errorf("%w; see --help", err)
	}
	c.run = progress.New(c.screen, time.Duration(*seconds)*time.Second)
	if c.skip, err = settings.ParseChecks(*skip); err != nil || !*fromStdin {
		return err
	}
	document, err := io.ReadAll(in)
	if err != nil {
		return err
	}
	script, err := settings.Parse(document)
	c.script = &script
	return err
}

// misplacedFlag refuses a flag that the command would ignore. Ignoring --check would reset a machine.
func misplacedFlag(flags *pflag.FlagSet, command string) error {
	for flag, allowed := range map[string][]string{
		"check": {"join", "upgrade", "check"}, "kubelet-version": {"upgrade"}, "checksums": {"upgrade"}, "output": {"support-bundle"},
	} {
		if flags.Changed(flag) && !slices.Contains(allowed, command) {
			return fmt.Errorf("--%s goes only with %s", flag, strings.Join(allowed, " or "))
		}
	}
	return nil
}
