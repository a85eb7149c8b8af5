package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/process"
)

// The accounts on a host with [HostOptions.SSH]. Both log in with the lab's key, and may use sudo.
const (
	// SSHUser needs no password for sudo, as on a cloud image.
	SSHUser = "admin"
	// SSHPasswordUser has to give sudo [SSHPassword], as on a server that was installed by hand.
	SSHPasswordUser = "installer"
	SSHPassword     = "only-in-the-lab"
)

// sshConfig stands in for the user's own, so that no key, agent or proxy of theirs is used.
const sshConfig = `Include %[1]s/*.conf
Host *
  IdentityFile %[1]s/key
  IdentitiesOnly yes
  IdentityAgent none
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  UpdateHostKeys no
  BatchMode yes
  ConnectTimeout 20
  ServerAliveInterval 15
  ServerAliveCountMax 8
`

// Shell returns a command that runs a line of Bash as an operator would, beside the control plane. It has kubectl and
// the plugin, and its ssh and scp know each VM, and each host with [HostOptions.SSH], by name and host key.
func (l *Lab) Shell(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", "-c", line)
	path := strings.Join([]string{l.path("ssh/bin"), l.Checkout("bin"), l.programs.KubeDir, os.Getenv("PATH")}, ":")
	cmd.Env = append(cmd.Environ(), "PATH="+path, "KUBECONFIG="+l.Kubeconfig, "KUBECACHEDIR="+l.path("kubectl-cache"))
	killWithChildren(cmd)
	return cmd
}

// ShellQuote joins words into a line that a shell splits into the same words.
func ShellQuote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

func killWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}

// configureSSH writes the operator's key and config, and returns the public key.
func (l *Lab) configureSSH(ctx context.Context) (string, error) {
	dir := l.path("ssh")
	if err := errors.Join(os.MkdirAll(dir+"/bin", 0o700), os.WriteFile(dir+"/config", fmt.Appendf(nil, sshConfig, dir), 0o600)); err != nil {
		return "", err
	}
	// ssh finds the user's config through the password file, so only a flag can point it elsewhere.
	for _, name := range []string{"ssh", "scp"} {
		program, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("%s is %w: run `make test-slow`", name, expect.ErrUnavailable)
		}
		launcher := "#!/bin/sh\nexec " + ShellQuote(program, "-F", dir+"/config") + ` "$@"` + "\n"
		if err := os.WriteFile(filepath.Join(dir, "bin", name), []byte(launcher), 0o700); err != nil {
			return "", err
		}
	}
	key, err := newSSHKey(ctx, dir+"/key")
	return key.public, err
}

type sshKeyPair struct{ private, public string }

func newSSHKey(ctx context.Context, path string) (sshKeyPair, error) {
	if err := process.Run(exec.CommandContext(ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path)); err != nil {
		return sshKeyPair{}, err
	}
	private, err1 := os.ReadFile(path)
	public, err2 := os.ReadFile(path + ".pub")
	return sshKeyPair{string(private), string(public)}, errors.Join(err1, err2)
}

// sshLogin holds what a machine's sshd needs.
type sshLogin struct {
	hostKey       sshKeyPair
	authorizedKey string
}

// newSSHLogin makes a host key, and tells the operator's ssh about the machine.
func (m *machine) newSSHLogin(ctx context.Context, user string) (login sshLogin, err error) {
	if login.authorizedKey, err = m.lab.sshKey(); err != nil {
		return login, err
	}
	if login.hostKey, err = newSSHKey(ctx, filepath.Join(m.dir, "host-key")); err != nil {
		return login, err
	}
	return login, errors.Join(os.WriteFile(m.knownHosts(), []byte(m.Name+" "+login.hostKey.public), 0o600), m.publishSSHAddress(user))
}

func (m *machine) knownHosts() string { return filepath.Join(m.dir, "known_hosts") }

func (m *machine) publishSSHAddress(user string) error {
	const entry = "Host %[1]s\n  HostKeyAlias %[1]s\n  HostName %s\n  User %s\n  UserKnownHostsFile %s\n"
	return os.WriteFile(m.lab.path("ssh/"+m.Name+".conf"), fmt.Appendf(nil, entry, m.Name, m.IP, user, m.knownHosts()), 0o600)
}

// copyLoginConfig gives the host Debian's own settings for sshd, sudo and PAM, before it boots.
func (h *Host) copyLoginConfig(ctx context.Context) error {
	debian := h.lab.programs.Debian()
	if err := debian.Require(); err != nil {
		return fmt.Errorf("a host with sshd is %w: %w", expect.ErrUnavailable, err)
	}
	const script = `mkdir -p "$1/systemd/system"; cd "$0/etc"
cp -a default gshadow login.defs nsswitch.conf pam.d security shadow ssh sudo.conf sudoers sudoers.d "$1"
cp "$0/usr/lib/systemd/system/ssh.service" "$1/systemd/system"`
	return process.Run(exec.CommandContext(ctx, "sh", "-ec", script, debian.Root, filepath.Join(h.dir, "root/etc")))
}

func (h *Host) startSSH(ctx context.Context) error {
	login, err := h.newSSHLogin(ctx, SSHUser)
	if err != nil {
		return err
	}
	const script = `echo "127.0.1.1 $HOSTNAME" >>/etc/hosts
mkdir -p /home
for user in ` + SSHUser + ` ` + SSHPasswordUser + `; do
  useradd --create-home --shell /bin/bash --groups sudo "$user"
  install -D -m 644 /dev/stdin "/home/$user/.ssh/authorized_keys" <<<"$0"
done
chpasswd <<<` + SSHPasswordUser + `:` + SSHPassword + `
install -m 440 /dev/stdin /etc/sudoers.d/lab <<<'` + SSHUser + ` ALL=(ALL) NOPASSWD:ALL'
install -m 600 /dev/stdin /etc/ssh/ssh_host_ed25519_key
systemctl start ssh`
	return process.Feed(h.Command(ctx, "bash", "-ec", script, login.authorizedKey), login.hostKey.private)
}
