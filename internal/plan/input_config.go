package plan

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/config"
	"github.com/mooring-dev/mooring/api/state"
)

// Config is the config in effect, with where it came from.
type Config struct {
	config.Config
	// Data is the ConfigMap's data that it was loaded from, or nil for the defaults.
	Data map[string]string
	// Error says why mooring-config is not the config in effect.
	Error    string
	Warnings []string
	Paused   bool
	// explicit is false if the user gave no config. The config and its backup
	// may both have been lost, so the defaults alone never remove a label.
	explicit bool
}

// ConfigFrom loads mooring-config, which is nil if there is none. When that
// fails it falls back on lastGood, which is the Data of an earlier result.
func ConfigFrom(cm *corev1.ConfigMap, lastGood map[string]string, settings state.Settings) Config {
	var c Config
	load := func(data map[string]string) error {
		loaded, warnings, err := config.Load(data, settings)
		if err == nil {
			c.Config, c.Warnings, c.Data = loaded, warnings, data
			c.explicit = len(data) > 0 || settings.RoleLabel != ""
		}
		return err
	}

	c.Paused = cm != nil && isPaused(cm.Annotations)
	switch {
	case cm != nil && len(cm.Data) > 0:
		err := load(cm.Data)
		if err == nil {
			return c
		}
		c.Error = err.Error()
	case cm != nil && len(cm.BinaryData) > 0:
		c.Error = "the ConfigMap holds only binaryData: save " + config.Key + " as UTF-8, and create it again"
	case len(lastGood) > 0:
		c.Error = "the ConfigMap is missing or empty: create it again; an empty " + config.Key + " means the defaults"
	}
	if load(lastGood) != nil && load(nil) != nil {
		c.Config = config.Default()
	}
	return c
}

func isPaused(annotations map[string]string) bool {
	return strings.EqualFold(annotations[api.AnnotationPaused], "true")
}
