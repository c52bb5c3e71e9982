package watchdog_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlatch/redlatch/watchdog"
)

// recorder is a 30 s lease that notes when things happen to it.
type recorder struct {
	watchdog.Lease
	dog              *watchdog.Watchdog
	start            time.Time
	answer           func(*recorder)
	renewed, expired []time.Duration
}

func (r *recorder) Renew() {
	r.renewed = append(r.renewed, time.Since(r.start))
	r.answer(r)
}

func (r *recorder) Expire() { r.expired = append(r.expired, time.Since(r.start)) }

func in(d time.Duration) time.Time { return time.Now().Add(d) }

func confirm(r *recorder) { r.dog.Extend(&r.Lease, in(30*time.Second), in(10*time.Second)) }
func refuse(r *recorder)  { r.dog.Retry(&r.Lease, in(8*time.Second)) }
func ignore(*recorder)    {}

func watch(dog *watchdog.Watchdog, renewAt time.Time, answer func(*recorder)) *recorder {
	r := &recorder{dog: dog, start: time.Now(), answer: answer}
	dog.Watch(&r.Lease, r, in(30*time.Second), renewAt)
	return r
}

func (r *recorder) expect(t *testing.T, renewed, expired []time.Duration) {
	t.Helper()
	synctest.Wait()
	if !slices.Equal(r.renewed, renewed) || !slices.Equal(r.expired, expired) {
		t.Errorf("renewed at %v and expired at %v, want %v and %v", r.renewed, r.expired, renewed, expired)
	}
}

func seconds(values ...int) (durations []time.Duration) {
	for _, n := range values {
		durations = append(durations, time.Duration(n)*time.Second)
	}
	return durations
}

func TestEachLeaseFollowsItsOwnRenewals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dog := watchdog.New(0)
		defer dog.Stop()
		healthy := watch(dog, in(10*time.Second), confirm)
		failing := watch(dog, in(10*time.Second), refuse)
		silent := watch(dog, in(10*time.Second), ignore)
		fixed := watch(dog, time.Time{}, confirm)
		forgotten := watch(dog, in(10*time.Second), confirm)
		dog.Forget(&forgotten.Lease)

		time.Sleep(45 * time.Second)
		healthy.expect(t, seconds(10, 20, 30, 40), nil)
		failing.expect(t, seconds(10, 18, 26), seconds(30))
		silent.expect(t, seconds(10), seconds(30))
		fixed.expect(t, nil, seconds(30))
		forgotten.expect(t, nil, nil)

		if dog.Extend(&silent.Lease, in(time.Hour), time.Time{}) || dog.Live(&silent.Lease) {
			t.Error("a late renewal brought a lease back")
		}
	})
}

func TestExtendNeverShortens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dog := watchdog.New(0)
		r := watch(dog, time.Time{}, ignore)
		dog.Extend(&r.Lease, in(time.Second), time.Time{})
		time.Sleep(time.Minute)
		r.expect(t, nil, seconds(30))
	})
}

func TestRenewalsThatAreCloseGoTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dog := watchdog.New(time.Second)
		defer dog.Stop()
		watch(dog, in(10*time.Second), ignore)
		near, far := watch(dog, in(11*time.Second), ignore), watch(dog, in(12*time.Second), ignore)
		time.Sleep(15 * time.Second)
		near.expect(t, seconds(10), nil)
		far.expect(t, seconds(12), nil)
	})
}

// orphan is a lease whose renewals are never answered.
type orphan struct{ lost chan struct{} }

func (o orphan) Renew()  { fmt.Println("renewing") }
func (o orphan) Expire() { close(o.lost) }

func Example() {
	dog := watchdog.New(0)
	defer dog.Stop()

	var lease watchdog.Lease
	keeper := orphan{lost: make(chan struct{})}
	dog.Watch(&lease, keeper, time.Now().Add(time.Second), time.Now())

	<-keeper.lost
	fmt.Println("lost")
	// Output:
	// renewing
	// lost
}
