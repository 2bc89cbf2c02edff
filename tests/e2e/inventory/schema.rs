//! The schema is made where it is missing, and otherwise left alone.

use anyhow::Result;
use serde_json::json;

use crate::objects::cluster;
use crate::rig::{Stage, Steady, metric, steady};

const COLUMNS: &str = "SELECT concat(table_name, ': ', string_agg(concat(column_name, ' ', data_type), ', ' ORDER BY ordinal_position))
    FROM information_schema.columns WHERE table_schema = 'search' GROUP BY table_name";
const INDEXES: &str = "SELECT replace(replace(indexdef, '::text', ''), 'CREATE ', '') FROM pg_indexes WHERE schemaname = 'search'";

#[tokio::test]
async fn an_empty_database_gets_the_tables_and_indexes_of_search() -> Result<()> {
    let Steady { search, .. } = steady().await?;
    assert_eq!(
        search.column(COLUMNS).await?,
        [
            "edges: sourceid text, sourcekind text, destid text, destkind text, edgetype text, cluster text",
            "resources: uid text, cluster text, data jsonb",
        ]
    );
    assert_eq!(
        search.column(INDEXES).await?,
        [
            "INDEX data_cluster_idx ON search.resources USING btree (cluster)",
            "INDEX data_composite_idx ON search.resources USING gin (((data -> '_hubClusterResource')), ((data -> 'namespace')), ((data -> 'apigroup')), ((data -> 'kind_plural')))",
            "INDEX data_hubcluster_idx ON search.resources USING gin (((data -> '_hubClusterResource'))) WHERE (data ? '_hubClusterResource')",
            "INDEX data_kind_idx ON search.resources USING gin (((data -> 'kind')))",
            "INDEX data_name_idx ON search.resources USING gin (((data -> 'name')))",
            "INDEX data_namespace_idx ON search.resources USING gin (((data -> 'namespace')))",
            "INDEX edges_cluster_idx ON search.edges USING btree (cluster)",
            "INDEX edges_destid_idx ON search.edges USING btree (destid)",
            "INDEX edges_sourceid_idx ON search.edges USING btree (sourceid)",
            "UNIQUE INDEX edges_pkey ON search.edges USING btree (sourceid, destid, edgetype)",
            "UNIQUE INDEX resources_pkey ON search.resources USING btree (uid)",
        ]
    );
    Ok(())
}

#[tokio::test]
async fn a_user_who_may_not_create_it_waits_for_anothers_schema_and_leaves_that_as_it_is()
-> Result<()> {
    let stage = Stage::take().await?;
    let (search, user) = (&stage.search, &stage.database.name);
    search
        .execute(&format!("ALTER DATABASE {user} OWNER TO admin"))
        .await?;
    cluster(stage.hub, "east", json!({})).await?;
    let pod = stage.controller().start().await?;
    pod.logged("permission denied for database").await?;
    assert_eq!(metric(&pod, "database_up").await?, 0.0);

    let theirs = "CREATE SCHEMA search;
        CREATE TABLE search.resources (uid text PRIMARY KEY, cluster text, data jsonb, seen date DEFAULT now());
        CREATE TABLE search.edges (sourceid text, cluster text)";
    search.execute(theirs).await?;
    let before = (search.column(COLUMNS).await?, search.column(INDEXES).await?);
    let grants = format!(
        "GRANT USAGE ON SCHEMA search TO {user};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA search TO {user}"
    );
    search.execute(&grants).await?;
    search.lists(&["east"]).await?;
    assert_eq!(
        (search.column(COLUMNS).await?, search.column(INDEXES).await?),
        before
    );
    Ok(())
}
