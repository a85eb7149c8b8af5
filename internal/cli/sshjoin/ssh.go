package sshjoin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

const (
	// loginTimeout bounds the first connection, for which ssh itself may wait minutes.
	loginTimeout = time.Minute
	// sshFailed is ssh's own exit code. Any other is the remote command's.
	sshFailed = 255
	// keptLines is how much of the end of a host's output explains its failure.
	keptLines = 30
)

// The user's shell may print a greeting before these.
var (
	identity = regexp.MustCompile(`(?m)^mooring (\S+) (\d+)\r?$`)
	nodeName = regexp.MustCompile(`(?m)^node/([-a-z0-9.]+)\r?$`)
)

// ssh runs a command through the user's own ssh, and passes each line of its standard error to onLine.
// BatchMode makes ssh fail where it would ask, so an unknown host key is never accepted, and no two hosts share the terminal.
func ssh(ctx context.Context, host, command, input string, onLine func(string)) (string, error) {
	cmd := exec.CommandContext(ctx, "ssh", "-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=15", "-o", "ServerAliveCountMax=8", "--", host, command)
	var stdout strings.Builder
	stderr, stderrWriter := io.Pipe()
	// A ControlMaster or a ProxyCommand may keep the pipes open after ssh has ended.
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(input), &stdout, stderrWriter, time.Second
	ended := make(chan error, 1)
	go func() {
		ended <- cmd.Run()
		stderrWriter.Close()
	}()
	var last []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if line := strings.TrimRight(lines.Text(), "\r "); line != "" {
			onLine(line)
			last = append(last[max(0, len(last)-keptLines+1):], line)
		}
	}
	_, _ = io.Copy(io.Discard, stderr) // a line too long for the scanner must not block ssh

	err := <-ended
	exit, exited := errors.AsType[*exec.ExitError](err)
	said := strings.Join(last, "\n")
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return stdout.String(), nil
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case !exited:
		return "", err
	case exit.ExitCode() == sshFailed && strings.Contains(said, "Host key verification failed"):
		return "", fmt.Errorf("%s\nConnect once with ssh %s, and verify its host key", said, host)
	case said == "":
		return "", fmt.Errorf("ssh ended with %w", err)
	}
	// What came before the last step did not fail.
	return "", errors.New(said[max(0, strings.LastIndex(said, "==> ")):])
}

// login is what the first connection to a host shows.
type login struct {
	// arch is empty if there is no program for the machine, which the script then says.
	arch string
	// asRoot goes before a command.
	asRoot string
}

// logIn makes sure that the host answers and gives root, before a token is made for it.
func logIn(ctx context.Context, host string) (login, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, loginTimeout, fmt.Errorf("ssh did not get in within %s", loginTimeout))
	defer cancel()
	const script = `echo mooring "$(uname -m)" "$(id -u)"; [ "$(id -u)" = 0 ] || sudo -n bash -c :` + "\n"
	output, err := ssh(ctx, host, "sh", script, func(string) {})
	if err != nil && strings.Contains(err.Error(), "sudo") {
		return login{}, fmt.Errorf("%w\nLog in as root, or as a user whose sudo needs no password. Or copy a script from kubectl mooring bootstrap, and run it with ssh -t", err)
	} else if err != nil {
		return login{}, err
	}
	match := identity.FindStringSubmatch(output)
	if match == nil {
		return login{}, fmt.Errorf("it ran no shell, and answered %.200q", output)
	}
	l := login{arch: map[string]string{"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}[match[1]]}
	if match[2] != "0" {
		l.asRoot = "sudo -n "
	}
	return l, nil
}
