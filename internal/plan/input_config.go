package plan

import (
	"fmt"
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
	// complete is set if the user's config is known in full. Without one, the config and its
	// backup may both have been lost, so a setting that is absent is no reason to undo anything.
	complete bool
	// explicit is set if a label that no rule gives may be removed.
	explicit bool
	// resourceVersion is that of mooring-config, or "" if there was none.
	resourceVersion string
}

// ConfigFrom loads mooring-config, which is nil if there is none. When that
// fails it falls back on lastGood, which is the Data of an earlier result, perhaps of another release.
func ConfigFrom(cm *corev1.ConfigMap, lastGood map[string]string, settings state.Settings) Config {
	var c Config
	load := func(data map[string]string) (err error) {
		c.Data = data
		c.Config, c.Warnings, err = config.Load(data, settings)
		c.complete = err == nil && len(data) > 0
		c.explicit = c.complete || c.Error == "" && settings.RoleLabel != ""
		return err
	}

	if cm != nil {
		c.Paused, c.resourceVersion = isPaused(cm.Annotations), cm.ResourceVersion
	}
	switch {
	case cm != nil && len(cm.Data) > 0:
		err := load(cm.Data)
		if err == nil {
			return c
		}
		c.Error = fmt.Sprintf("%.4000s", err) // it has to fit in mooring-state
	case cm != nil && len(cm.BinaryData) > 0:
		c.Error = "the ConfigMap holds only binaryData: save " + config.Key + " as UTF-8, and create it again"
	case len(lastGood) > 0:
		c.Error = "the ConfigMap is missing or empty: create it again; an empty " + config.Key + " means the defaults"
	}
	if load(lastGood) != nil {
		c.Config, c.Warnings = config.LoadKnown(lastGood, settings)
	}
	return c
}

// IsFrom reports whether ConfigFrom was given this version of mooring-config, which is nil if there is none.
func (c Config) IsFrom(cm *corev1.ConfigMap) bool {
	if cm == nil {
		return c.resourceVersion == ""
	}
	return c.resourceVersion == cm.ResourceVersion
}

func isPaused(annotations map[string]string) bool {
	return strings.EqualFold(annotations[api.AnnotationPaused], "true")
}
