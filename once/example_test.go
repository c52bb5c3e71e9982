package once_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redlatch/redlatch/once"
	"github.com/redlatch/redlatch/redlatchtest"
)

func ExampleDo() {
	client, stop := redlatchtest.Start()
	defer stop()

	for range 2 { // as two hosts would
		fmt.Println(once.Do(context.Background(), client, "report:2027-01-01", 48*time.Hour, func(context.Context) error {
			fmt.Println("sending the report")
			return nil
		}))
	}
	// Output:
	// sending the report
	// true <nil>
	// false <nil>
}
