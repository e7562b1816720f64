// On a narrow screen the contents fold away above the text.
const narrow = matchMedia("(max-width: 70rem)");
const fold = () => (document.querySelector(".side details").open = !narrow.matches);
narrow.addEventListener("change", fold);
fold();

const pageName = location.pathname.split("/").pop().replace(/\.html$/, "");
document.querySelectorAll("figure > .chart").forEach((chart, index) => {
  // A chart's own options could turn on the online editor.
  const { usermeta, ...spec } = JSON.parse(chart.dataset.spec);
  vegaEmbed(chart, spec, {
    mode: "vega-lite",
    renderer: "svg",
    actions: { export: true, source: false, compiled: false, editor: false },
    downloadFileName: `${pageName}-${index + 1}`,
    scaleFactor: { png: 2 },
  }).catch((error) => (chart.textContent = `This chart cannot be drawn: ${error.message}`));
});
