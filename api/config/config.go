// Package config defines and loads the ConfigMap mooring-config. Its errors give the line and the remedy.
package config

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// Key is the key of the ConfigMap that holds Config as YAML.
const Key = "config.yaml"

// Config is the operator's cluster-wide settings.
type Config struct {
	Roles    []RoleRule `json:"roles,omitempty"`
	RoleMode RoleMode   `json:"roleMode"`
	// ProtectedRoles are never added and never removed.
	ProtectedRoles []string   `json:"protectedRoles"`
	SyncLabels     []SyncRule `json:"syncLabels,omitempty"`
	APIServer      string     `json:"apiServer,omitempty"`
	KubeProxy      KubeProxy  `json:"kubeProxy"`
	Checks         Checks     `json:"checks"`
	PodNetwork     PodNetwork `json:"podNetwork,omitzero"`
	// LogLevel, when set, replaces the coordinator's --log-level.
	LogLevel string `json:"logLevel,omitempty"`
}

// RoleRule gives nodes a role: either Name, or the value of their label FromLabel.
type RoleRule struct {
	FromLabel string `json:"fromLabel,omitempty"`
	// Allow limits the roles that FromLabel can name. Nil allows any; empty allows none.
	Allow []string `json:"allow,omitzero"`
	Name  string   `json:"name,omitempty"`
	// Selector limits the rule to some nodes. A rule with a Name needs one.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
}

// RoleMode says which roles Mooring may remove.
type RoleMode string

const (
	// RoleModeSync removes a role that Mooring added, once no rule gives it.
	RoleModeSync RoleMode = "sync"
	// RoleModeAdd never removes a role.
	RoleModeAdd RoleMode = "add"
	// RoleModeReplace acts like sync. On a node that a rule gives a role, it also removes the roles that others added.
	RoleModeReplace RoleMode = "replace"
)

// SyncRule copies the host labels whose key matches Regexp to the Node.
type SyncRule struct {
	Regexp string `json:"regexp"`
}

// KubeProxy holds the settings that a Site and the coordinator's flags can override.
type KubeProxy struct {
	Enabled         bool               `json:"enabled"`
	Mode            v1alpha1.ProxyMode `json:"mode"`
	Image           string             `json:"image,omitempty"`
	ImageRepository string             `json:"imageRepository,omitempty"`
	// TakeoverDelay is how long another Service proxy may be absent before the managed proxy replaces it.
	TakeoverDelay metav1.Duration `json:"takeoverDelay"`
}

// Checks configures the agents' ClusterIP checks.
type Checks struct {
	// DNS and OtherNode switch two of the built-in checks. A Site can override them.
	DNS       bool `json:"dns"`
	OtherNode bool `json:"otherNode"`
	// Services are checked besides the built-in ones.
	Services []state.Service `json:"services,omitempty"`
}

// Default returns the config that applies when mooring-config sets nothing.
func Default() Config {
	return Config{
		RoleMode:       RoleModeSync,
		ProtectedRoles: []string{"control-plane", "master", "etcd"},
		Checks:         Checks{DNS: true, OtherNode: true},
		KubeProxy: KubeProxy{
			Enabled:       true,
			Mode:          v1alpha1.ModeIPTables,
			TakeoverDelay: metav1.Duration{Duration: 2 * time.Minute},
		},
	}
}

// Encode returns the config as YAML that Load reads back.
func (c Config) Encode() string {
	data, _ := yaml.Marshal(c) // nothing in Config can fail to encode
	return string(data)
}
