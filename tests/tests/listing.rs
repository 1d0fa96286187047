//! Lists of jobs, in a store where some states are common enough to be found another way than the rest.

use workrole::{Client, JobFilter, JobState, NewJob};
use workrole_tests::*;

#[tokio::test]
async fn common_and_rare_states_merge_newest_first() {
    let project = Project::new("");
    let client = Client::connect(project.store()).await.unwrap();
    let job = |n: u32| {
        let job = NewJob::new("mail", &format!("to {n}."));
        if n.is_multiple_of(2) { job.delay(std::time::Duration::from_secs(86_400)) } else { job }
    };
    let ids = client.enqueue_all((0..40_010).map(job)).await.unwrap();
    client.cancel(ids[40_008]).await.unwrap();

    let list = async |filter: JobFilter| -> Vec<_> {
        let jobs = client.jobs(&filter, 3).await.unwrap();
        jobs.iter().map(|job| ids.iter().position(|id| *id == job.id).unwrap()).collect()
    };
    let all = JobFilter::default;
    assert_eq!(list(all()).await, [40_009, 40_008, 40_007]);
    assert_eq!(list(all().queue("mail").before(ids[40_008])).await, [40_007, 40_006, 40_005]);
    assert_eq!(list(all().state(JobState::Scheduled)).await, [40_006, 40_004, 40_002]);
    assert_eq!(list(all().state(JobState::Ready)).await, [40_009, 40_007, 40_005]);
    assert_eq!(list(all().search("to 4.")).await, [4]);
}
