package join

// Node annotations that the plugin's join, upgrade and retire use.
const (
	// AnnotationHost holds the SSH host through which kubectl mooring join joined the machine.
	AnnotationHost = "bootstrap.mooring.dev/host"
	// AnnotationUpgradedBy holds the image whose mooring-node last upgraded the machine.
	AnnotationUpgradedBy = "bootstrap.mooring.dev/upgraded-by"
	// AnnotationUpgrading is on a Node while it is upgraded, so that an upgrade that is interrupted can go on.
	AnnotationUpgrading = "bootstrap.mooring.dev/upgrading"
	// AnnotationReset holds the TaskResult of a reset, which no pod outlives.
	AnnotationReset = "bootstrap.mooring.dev/reset"
)

// Task is a command of mooring-node that a pod runs on its machine.
type Task string

// The tasks.
const (
	TaskUpgrade Task = "upgrade"
	TaskReset   Task = "reset"
)

// TaskSettingsVariable is the environment variable in which a task's pod gets its Settings, if it needs any.
const TaskSettingsVariable = "MOORING_SETTINGS"

// TaskResult is how a task ended. As JSON it is the pod's termination message, since a node behind NAT serves no logs.
type TaskResult struct {
	Failed bool `json:"failed"`
	// Output is the end of what mooring-node printed.
	Output string `json:"output"`
}
