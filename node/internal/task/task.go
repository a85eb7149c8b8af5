//go:build linux

// Package task runs a command of mooring-node on the machine, from a privileged pod that shares its process IDs.
// systemd runs the command, so that it goes on when it restarts the kubelet and containerd, or stops the pod.
package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/kube"
)

const (
	// DirPrefix starts the path of a task's folder. Programs may run from /opt, where /run and /tmp are often noexec.
	DirPrefix = "/opt/mooring-task-"
	// maxOutput leaves room for escapes in a termination message, of which the kubelet keeps 4096 bytes.
	maxOutput = 2500
)

// Delegate is the pod's side. It starts this same program on the machine, waits, and writes the termination message.
func Delegate(ctx context.Context, task join.Task) error {
	message, err := os.OpenFile(corev1.TerminationMessagePathDefault, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return fmt.Errorf("this command runs only in the pod that kubectl mooring makes for it: %w", err)
	}
	defer message.Close()
	output, err := runOnMachine(ctx, task)
	if ctx.Err() != nil {
		return ctx.Err() // the task goes on without the pod
	}
	return errors.Join(err, json.NewEncoder(message).Encode(Result(output, err)))
}

func runOnMachine(ctx context.Context, task join.Task) (string, error) {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return "", err
	}
	defer self.Close()
	if err := errors.Join(unix.Chroot("/proc/1/root"), os.Chdir("/")); err != nil {
		return "", fmt.Errorf("entering the machine's file system: %w", err)
	}
	dir, err := os.MkdirTemp(path.Split(DirPrefix))
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	const root host.Root = ""
	program, input, log := path.Join(dir, "mooring-node"), path.Join(dir, "settings"), path.Join(dir, "log")
	settings := os.Getenv(join.TaskSettingsVariable)
	if err := errors.Join(root.Write(program, 0o700, self), os.WriteFile(input, []byte(settings), 0o600), os.WriteFile(log, nil, 0o600)); err != nil {
		return "", err
	}
	printed, err := os.Open(log)
	if err != nil {
		return "", err
	}
	defer printed.Close()

	args := []string{
		"--unit=" + path.Base(dir), "--collect", "--quiet", "--service-type=oneshot", // systemd-run waits for a oneshot service
		"--property=StandardInput=file:" + input, "--property=StandardError=file:" + log,
		program, string(task), "--task-dir=" + dir, "--wait=registered",
	}
	if settings != "" {
		args = append(args, "--settings-from-stdin")
	}
	_, failure := host.RunUnbounded(ctx, "systemd-run", args...)
	output, err := io.ReadAll(printed)
	if failure != nil && len(output) > 0 {
		failure = errFailed
	}
	return string(output), errors.Join(failure, err)
}

// errFailed means that the task has said why in its own output.
var errFailed = errors.New("the task failed")

// Result sums up a task from what it printed.
func Result(output string, err error) join.TaskResult {
	if err != nil && !errors.Is(err, errFailed) {
		output += "error: " + err.Error()
	}
	if len(output) > maxOutput {
		_, output, _ = strings.Cut(output[len(output)-maxOutput:], "\n")
	}
	return join.TaskResult{Failed: err != nil, Output: strings.TrimSpace(output)}
}

// Reporter writes the result of a reset on the Node.
type Reporter struct {
	client kube.Client
	node   string
	// certificate stays open, so that it can be read after the reset has deleted it.
	certificate *os.File
}

// NewReporter must be called before the reset.
func NewReporter(client kube.Client, node string) (*Reporter, error) {
	certificate, err := os.Open(host.ClientCert)
	if err != nil {
		return nil, err
	}
	return &Reporter{client.WithCertificate(fmt.Sprintf("/proc/self/fd/%d", certificate.Fd())), node, certificate}, nil
}

// Report sends the result.
func (r *Reporter) Report(ctx context.Context, result join.TaskResult) error {
	value, err := json.Marshal(result)
	if err != nil {
		return err
	}
	patch := map[string]map[string]map[string]string{"metadata": {"annotations": {join.AnnotationReset: string(value)}}}
	return kube.Send(ctx, r.client, http.MethodPatch, "/api/v1/nodes/"+r.node, patch)
}

// Close lets go of the certificate.
func (r *Reporter) Close() error { return r.certificate.Close() }
