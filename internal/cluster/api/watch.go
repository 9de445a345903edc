package api

import (
	"context"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/sandboxrun/sandboxrun/internal/cluster/pod"
	"github.com/sandboxrun/sandboxrun/internal/disk"
)

// Tracked follows one Job and its pod. All share three watches: of our pods, of our Jobs, and of
// the namespace's warnings, which are the only place that says why a Job has no pod.
type Tracked struct {
	// Name is for the Job.
	Name string

	client  *Client
	state   pod.State
	err     error
	changed chan struct{}
}

const namePrefix = "sandboxrun-"

// nameLength is that of a Job's name, with which its pod's starts.
var nameLength = len(namePrefix + disk.Nonce())

// Track follows a Job that is yet to be made. The watches last while anything is tracked.
func (c *Client) Track() *Tracked {
	t := &Tracked{Name: namePrefix + disk.Nonce(), client: c, changed: make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.tracked) == 0 {
		c.watchAll()
	}
	c.tracked[t.Name] = t
	return t
}

// Close stops following.
func (t *Tracked) Close() {
	c := t.client
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tracked, t.Name)
	if len(c.tracked) == 0 {
		c.unwatch()
	}
}

// Now returns the latest state, and a channel that is closed when there is a newer. It fails if we may not watch.
func (t *Tracked) Now() (pod.State, <-chan struct{}, error) {
	t.client.mu.Lock()
	defer t.client.mu.Unlock()
	return t.state, t.changed, t.err
}

func (t *Tracked) announce() {
	close(t.changed)
	t.changed = make(chan struct{})
}

func (c *Client) update(name string, change func(*pod.State)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.tracked[name[:min(len(name), nameLength)]]; t != nil {
		change(&t.state)
		t.announce()
	}
}

func (c *Client) failAll(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.tracked {
		t.err = err
		t.announce()
	}
}

func (c *Client) watchAll() {
	var ctx context.Context
	ctx, c.unwatch = context.WithCancel(quiet(context.Background()))
	ours := metav1.ListOptions{LabelSelector: pod.RunnerLabel + "=" + c.Runner}
	go watch(ctx, c, c.batch, "jobs", ours, func(job *batchv1.Job, deleted bool) {
		c.update(job.Name, func(s *pod.State) { s.Job, s.Deleted = job, s.Deleted || deleted })
	})
	go watch(ctx, c, c.core, "pods", ours, func(p *corev1.Pod, deleted bool) {
		c.update(p.Name, func(s *pod.State) {
			if s.Pod == nil || s.Pod.UID == p.UID { // a replacement has none of our files
				s.Pod, s.Deleted = p, s.Deleted || deleted
			}
		})
	})
	go watch(ctx, c, c.core, "events", metav1.ListOptions{FieldSelector: "type=Warning"}, func(event *corev1.Event, _ bool) {
		c.update(event.InvolvedObject.Name, func(s *pod.State) { s.Warning = event })
	})
}

// watch tells seen of each version of the selected objects. It resumes by itself when the connection breaks.
func watch[T interface {
	*O
	runtime.Object
}, O batchv1.Job | corev1.Pod | corev1.Event](
	ctx context.Context, c *Client, group *rest.RESTClient, resource string, selectors metav1.ListOptions, seen func(T, bool),
) {
	source := cache.NewFilteredListWatchFromClient(group, resource, c.Namespace, func(options *metav1.ListOptions) {
		options.LabelSelector = selectors.LabelSelector
		options.FieldSelector = selectors.FieldSelector
	})
	informer := cache.NewSharedInformer(source, T(new(O)), 0)
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, _ *cache.Reflector, err error) {
		// A credential that has expired is renewed for the next try, but a missing right stays missing.
		if apierrors.IsForbidden(err) && ctx.Err() == nil {
			c.failAll(explain(err))
		}
	})
	_, _ = informer.AddEventHandler(handler[T](seen)) // Both fail only once it runs.
	informer.RunWithContext(ctx)
}

// handler gives client-go's untyped callbacks a type.
type handler[T runtime.Object] func(object T, deleted bool)

func (h handler[T]) OnAdd(object any, _ bool) { h.tell(object, false) }
func (h handler[T]) OnUpdate(_, object any)   { h.tell(object, false) }

func (h handler[T]) OnDelete(object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	h.tell(object, true)
}

func (h handler[T]) tell(object any, deleted bool) {
	if typed, ok := object.(T); ok {
		h(typed, deleted)
	}
}
