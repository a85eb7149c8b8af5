//go:build linux

package record

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/api/join"
	"github.com/mooring-dev/mooring/node/internal/host"
)

// Note is a small file in Dir.
type Note string

// The notes.
const (
	NodeName       Note = "node-name"
	KubeletVersion Note = "kubelet-version"
	// PreviousKubelet holds the last kubelet's version while a new one is on trial.
	PreviousKubelet Note = "previous-kubelet"
	// BaseKubeletConfig is the kubelet's config as we last made it, without the user's edits.
	BaseKubeletConfig Note = "kubelet-config.json"
	// PendingKey is the key for which a certificate has been requested.
	PendingKey Note = "pending-key.pem"
	// LabelNode exists while the Node may lack some of the labels.
	LabelNode Note = "label-node"

	nodeAddress Note = "node-address"
	settings    Note = "settings.json"
)

// Restart is the note that exists while a unit runs with files that have since changed.
func Restart(unit host.Unit) Note { return Note("restart-" + unit) }

func (n Note) path() string { return Dir + "/" + string(n) }

// Get returns a note's text, or "".
func (r *Record) Get(note Note) string { return r.Root.Read(note.path()) }

// IsSet reports whether a note exists.
func (r *Record) IsSet(note Note) bool { return r.Root.Exists(note.path()) }

// Set writes a note, unless it has that text.
func (r *Record) Set(note Note, text string) error {
	if text = strings.TrimSpace(text); r.IsSet(note) && r.Get(note) == text {
		return nil
	}
	return r.Root.Write(note.path(), 0o600, strings.NewReader(text+"\n"))
}

// Clear deletes a note.
func (r *Record) Clear(note Note) error { return r.Root.Remove(note.path()) }

// HasCertificate reports whether an earlier run got a certificate, which the cluster may or may not still accept.
func (r *Record) HasCertificate() bool {
	_, err := os.Stat(r.Root.Path(host.ClientCert))
	return err == nil && r.Has(File, host.CAFile)
}

// Address returns the address that the node last had, which is invalid if it never had one.
func (r *Record) Address() netip.Addr {
	text := r.Get(nodeAddress)
	if text == "" {
		text = r.kubeletFlag("node-ip")
	}
	address, _ := netip.ParseAddr(text)
	return address
}

// SetAddress stores the node's address.
func (r *Record) SetAddress(address netip.Addr) error { return r.Set(nodeAddress, address.String()) }

// Settings returns the settings that the machine last ran with, or nil if it has none. script is the run's own, or nil.
func (r *Record) Settings(script *join.Settings) (*join.Settings, error) {
	if !r.IsSet(settings) {
		return r.recoverSettings(script)
	}
	s, err := join.Parse([]byte(r.Get(settings)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", settings.path(), err)
	}
	return &s, nil
}

// Remember stores the settings, without the token and without what holds for one run only.
func (r *Record) Remember(s join.Settings) error {
	s.Token, s.Forget, s.UpgradeOnly = join.Token{}, nil, false
	s.Flags.Skip = slices.DeleteFunc(slices.Clone(s.Flags.Skip), join.Check.SkippedOnce)
	return r.Set(settings, string(s.Encode()))
}

// ErrLocked means that another run is changing the machine.
var ErrLocked = errors.New("another run of mooring-node is in progress")

// LockFile is the file that [Lock] locks.
const LockFile = "/run/mooring-bootstrap.lock"

// Lock keeps other runs from changing the machine, until the file is closed or the process ends.
func Lock(root host.Root) (*os.File, error) {
	file, err := os.OpenFile(root.Path(LockFile), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil, errors.Join(ErrLocked, file.Close())
	}
	return file, nil
}
